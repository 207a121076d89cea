package naming

import (
	"errors"
	"fmt"
	"strings"

	"github.com/imagevault/imagevault/internal/imageref"
)

// Mapping replaces the start of a repository's name, in whole path components.
type Mapping struct {
	// From is the prefix as the user wrote it.
	From string
	To   Place
	// prefixes are the normalised meanings of From. One word on Docker Hub has two: an account, and an official image.
	prefixes []string
}

// ParseMapping reads FROM=TO. Its errors do not quote TO, where a user may have put a password.
func ParseMapping(text string) (Mapping, error) {
	from, to, found := strings.Cut(text, "=")
	if !found {
		return Mapping{}, errors.New("needs FROM=TO, such as docker.io=registry.example.com/hub")
	}
	from = strings.TrimSuffix(from, "/")
	const below = "/below/it"
	ref, err := imageref.Parse(from + below)
	if err != nil {
		return Mapping{}, fmt.Errorf("cannot replace %q: FROM is a registry or the start of a repository's name, with no scheme, tag, digest or wildcard", from)
	}
	place, err := ParsePlace(to)
	if err != nil {
		return Mapping{}, fmt.Errorf("for %s: TO %w", from, err)
	}
	prefix := strings.TrimSuffix(canonical(ref), below)
	mapping := Mapping{From: from, To: place, prefixes: []string{prefix}}
	if word, onHub := strings.CutPrefix(prefix, imageref.DockerHub+"/"); onHub && !strings.Contains(word, "/") {
		mapping.prefixes = append(mapping.prefixes, imageref.DockerHub+"/library/"+word)
	}
	return mapping, nil
}

// cut returns what follows the mapping's prefix in the image's repository.
func (m Mapping) cut(ref imageref.Ref) (rest string, matches bool) {
	for _, prefix := range m.prefixes {
		if rest, matches := strings.CutPrefix(canonical(ref)+"/", prefix+"/"); matches {
			return strings.TrimSuffix(rest, "/"), true
		}
	}
	return "", false
}

// canonical is the same for all spellings of one repository.
func canonical(ref imageref.Ref) string {
	ref.Host = imageref.CanonicalHost(ref.Host)
	return ref.Repository()
}
