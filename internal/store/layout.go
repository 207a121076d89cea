package store

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

const (
	registryPrefix     = "docker/registry/v2/"
	blobsPrefix        = registryPrefix + "blobs/"
	repositoriesPrefix = registryPrefix + "repositories/"
	identityKey        = "imagevault/store.json"
	probeKey           = "imagevault/probe"
	holdsPrefix        = "imagevault/holds/"
	originsPrefix      = "imagevault/origins/"
	uploadsDir         = "imagevault/uploads"
)

// maxName bounds both a repository's name in the stock registry and a file's name.
const maxName = 255

// Repository is the name under which a reference's repository is stored, served and restored. It is
// legal in any registry, and no two repositories share one: hosts cannot contain the underscores
// that mark each encoding.
func Repository(ref imageref.Ref) string {
	name := encodeHost(ref.Host) + "/" + ref.Path
	if len(name) > maxName {
		return "long_name/" + digest.FromString(ref.Repository()).Encoded()
	}
	return name
}

// ParseRepository undoes Repository. It fails for a long name, which only its holds can undo.
func ParseRepository(name string) (imageref.Ref, bool) {
	encoded, path, _ := strings.Cut(name, "/")
	host := strings.Replace(encoded, "__", ":", 1)
	if inHex, ok := strings.CutPrefix(encoded, "hex_"); ok {
		inHex, port, _ := strings.Cut(inHex, "__")
		decoded, _ := hex.DecodeString(inHex) // the comparison below refuses what is malformed
		host = strings.TrimSuffix(string(decoded)+":"+port, ":")
	}
	if encoded != "no_host" {
		path = host + "/" + path
	}
	ref, err := imageref.Parse(path)
	ref.Tag = ""
	return ref, err == nil && ref.Digest == "" && Repository(ref) == name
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

func blobKey(d digest.Digest) string {
	return fmt.Sprintf("%s%s/%.2s/%s/data", blobsPrefix, d.Algorithm(), d.Encoded(), d.Encoded())
}

func linkKey(ref imageref.Ref, place string) string {
	return repositoriesPrefix + Repository(ref) + "/" + place + "/link"
}

func layerKey(ref imageref.Ref, d digest.Digest) string {
	return linkKey(ref, "_layers/"+digestPath(d))
}

func revisionKey(ref imageref.Ref, d digest.Digest) string {
	return linkKey(ref, "_manifests/revisions/"+digestPath(d))
}

// withTag names a tag in the reference's repository.
func withTag(ref imageref.Ref, tag string) imageref.Ref {
	return imageref.Ref{Host: ref.Host, Path: ref.Path, Tag: tag}
}

func tagKey(ref imageref.Ref) string {
	return linkKey(ref, "_manifests/tags/"+ref.Tag+"/current")
}

func tagHistoryKey(ref imageref.Ref, d digest.Digest) string {
	return linkKey(ref, "_manifests/tags/"+ref.Tag+"/index/"+digestPath(d))
}

func originKey(ref imageref.Ref, d digest.Digest) string {
	host, _, _ := strings.Cut(ref.Repository(), "/")
	return originsPrefix + digestName(d) + "/" + shortHash(host)
}

func repositoryHoldsPrefix(ref imageref.Ref) string {
	return holdsPrefix + shortHash(ref.Repository()) + "/"
}

func referenceHoldsPrefix(ref imageref.Ref) string {
	return repositoryHoldsPrefix(ref) + shortHash(ref.String()) + "/"
}

func holdKey(hold Hold) string {
	return referenceHoldsPrefix(hold.Reference) + digestName(hold.Digest) + "/" + escapeHolder(hold.Holder) + ".json"
}

// escapeHolder makes any name one file name, also where the file system ignores case.
func escapeHolder(holder string) string {
	var name strings.Builder
	for _, c := range []byte(holder) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' {
			name.WriteByte(c)
		} else {
			fmt.Fprintf(&name, "_%02x", c)
		}
	}
	if name.Len()+len(".json") > maxName {
		return "__" + shortHash(holder)
	}
	return name.String()
}

func digestPath(d digest.Digest) string { return d.Algorithm().String() + "/" + d.Encoded() }
func digestName(d digest.Digest) string { return d.Algorithm().String() + "-" + d.Encoded() }
func shortHash(text string) string      { return digest.FromString(text).Encoded()[:40] }
