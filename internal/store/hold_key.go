package store

import (
	"context"
	"encoding/hex"
	"regexp"
	"strings"

	"github.com/opencontainers/go-digest"
)

var (
	holdKeyShape = whole(holdsPrefix + `(` + hashPattern + `)/(` + hashPattern + `)/(\w+)-([0-9a-f]+)/([a-z0-9_-]*)\.json`)
	escapedByte  = regexp.MustCompile(`_[0-9a-f]{2}`)
)

// imageID is a reference and a digest as keys name them, which is known even if a hold cannot be read.
type imageID struct {
	repositoryHash, referenceHash string
	digest                        digest.Digest
}

func (h Hold) imageID() imageID {
	return imageID{shortHash(h.Reference.Repository()), shortHash(h.Reference.String()), h.Digest}
}

// parseHoldKey refuses stray files, such as the .DS_Store and ._* that macOS leaves. The holder is
// empty if its name was too long for the key.
func parseHoldKey(key string) (id imageID, holder string, ok bool) {
	match := holdKeyShape.FindStringSubmatch(key)
	if match == nil {
		return imageID{}, "", false
	}
	if !strings.HasPrefix(match[5], "__") {
		holder = escapedByte.ReplaceAllStringFunc(match[5], func(escaped string) string {
			decoded, _ := hex.DecodeString(escaped[1:]) // the pattern allows only hex digits
			return string(decoded)
		})
	}
	id = imageID{match[1], match[2], digest.Digest(match[3] + ":" + match[4])}
	return id, holder, id.digest.Validate() == nil
}

// listHoldKeys maps the key of each hold below a prefix to its image.
func listHoldKeys(ctx context.Context, backend Backend, prefix string) (map[string]imageID, error) {
	keys := map[string]imageID{}
	for key, err := range backend.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if id, _, ok := parseHoldKey(key); ok {
			keys[key] = id
		}
	}
	return keys, nil
}
