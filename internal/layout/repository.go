package layout

import (
	"encoding/hex"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// maxName is the longest repository name that the stock registry accepts, and the longest file name.
const maxName = 255

const longNamePrefix = "long_name/"

// Repository returns the name under which a reference's repository is stored, served and restored.
// The name is legal in any registry. It is also unique, because each encoding is marked by an
// underscore, which no host contains.
func Repository(ref imageref.Ref) string {
	name := encodeHost(ref.Host) + "/" + ref.Path
	if len(name) > maxName {
		return longNamePrefix + digest.FromString(ref.Repository()).Encoded()
	}
	return name
}

// ParseRepository is the inverse of Repository. It fails for a long name, which is a hash: only the
// repository's holds have the original.
func ParseRepository(name string) (imageref.Ref, bool) {
	encoded, path, _ := strings.Cut(name, "/")
	host := strings.Replace(encoded, "__", ":", 1)
	if inHex, ok := strings.CutPrefix(encoded, "hex_"); ok {
		inHex, port, _ := strings.Cut(inHex, "__")
		decoded, _ := hex.DecodeString(inHex) // the comparison below rejects malformed input
		host = strings.TrimSuffix(string(decoded)+":"+port, ":")
	}
	if encoded != "no_host" {
		path = host + "/" + path
	}
	ref, err := imageref.Parse(path)
	ref.Tag = ""
	return ref, err == nil && ref.Digest == "" && Repository(ref) == name
}

// ParseLongName reports whether name is a long name. If so, it returns the repository's hash, which
// locates its holds.
func ParseLongName(name string) (repositoryHash string, ok bool) {
	hash, long := strings.CutPrefix(name, longNamePrefix)
	if !long || digest.SHA256.Validate(hash) != nil {
		return "", false
	}
	return hash[:hashLength], true
}

func encodeHost(host string) string {
	if host == "" {
		return "no_host"
	}
	var port string
	if colon := strings.LastIndex(host, ":"); colon > strings.LastIndex(host, "]") {
		host, port = host[:colon], "__"+host[colon+1:]
	}
	if strings.HasPrefix(host, "[") || host != strings.ToLower(host) {
		host = "hex_" + hex.EncodeToString([]byte(host))
	}
	return host + port
}
