// Package imageref parses and normalises image references as the kubelet does, and matches them against globs.
package imageref

import (
	// The kubelet accepts digests of these algorithms, so they must be linked in.
	_ "crypto/sha256"
	_ "crypto/sha512"
	"errors"
	"fmt"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// maxLength bounds a reference in bytes. The grammar allows about 800 with a host of legal length.
const maxLength = 1024

// Ref is a normalised reference. It has a tag, a digest or both.
type Ref struct {
	Host   string // "docker.io"; empty for a first component that is no valid host, such as "my_host.example"
	Path   string // "library/nginx"
	Tag    string
	Digest digest.Digest
}

// Parse normalises an image string. It trims nothing, because the kubelet does not.
func Parse(image string) (Ref, error) {
	if len(image) > maxLength {
		return Ref{}, fmt.Errorf("invalid image %.40q...: longer than %d bytes", image, maxLength)
	}
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return Ref{}, fmt.Errorf("invalid image %q: %w", image, explain(image, err))
	}
	named = reference.TagNameOnly(named)
	ref := Ref{Host: reference.Domain(named), Path: reference.Path(named)}
	if tagged, ok := named.(reference.Tagged); ok {
		ref.Tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		ref.Digest = digested.Digest()
	}
	return ref, nil
}

// explain names the usual mistakes that the parser only calls "invalid reference format".
func explain(image string, err error) error {
	_, encoded, hasDigest := strings.Cut(image, "@sha256:")
	switch {
	case strings.ContainsAny(image, " \t\r\n"):
		return errors.New("it contains white space")
	case strings.ContainsAny(image, "${}<>"):
		return errors.New("it contains a placeholder that was not filled in")
	case strings.Contains(image, "://"):
		return errors.New("it starts with a URL scheme")
	case strings.HasSuffix(image, ":"):
		return errors.New("its tag is empty")
	case strings.ContainsAny(image, "*?"):
		return errors.New("it contains a wildcard")
	case hasDigest && len(encoded) < digest.SHA256.Size()*2:
		return errors.New("its digest is cut short: give all 64 hex digits")
	case errors.Is(err, reference.ErrReferenceInvalidFormat):
		return fmt.Errorf("%w, want [host[:port]/]path[:tag][@digest]", err)
	}
	return err
}

// Repository is the reference without its tag and digest.
func (r Ref) Repository() string {
	if r.Host == "" {
		return r.Path
	}
	return r.Host + "/" + r.Path
}

// String is the normalised spelling, which parses back to r.
func (r Ref) String() string {
	text := r.Repository()
	if r.Tag != "" {
		text += ":" + r.Tag
	}
	if r.Digest != "" {
		text += "@" + string(r.Digest)
	}
	return text
}

// At refers to a digest in the same repository, without a tag.
func (r Ref) At(d digest.Digest) Ref {
	return Ref{Host: r.Host, Path: r.Path, Digest: d}
}

// MarshalText implements encoding.TextMarshaler.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Ref) UnmarshalText(text []byte) (err error) {
	*r, err = Parse(string(text))
	return err
}
