package naming

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/imagevault/imagevault/internal/imageref"
)

// Place is a registry and a path in it, under which images are pushed.
type Place struct {
	Scheme string // "http", "https", or empty if none was given
	Host   string
	Path   string // may be empty
}

// ParsePlace reads [http://]REGISTRY[/PREFIX].
func ParsePlace(text string) (Place, error) {
	var place Place
	if scheme, rest, _ := strings.Cut(text, "://"); scheme == "http" || scheme == "https" {
		place.Scheme, text = scheme, rest
	}
	text = strings.TrimSuffix(text, "/")
	place.Host, place.Path, _ = strings.Cut(text, "/")
	// A bare word would mean a Docker Hub account to whoever pulls the result.
	if ref, err := imageref.Parse(text + "/host/path"); err != nil || ref.Host != place.Host || ref.Host == "" {
		return Place{}, errors.New("needs [http://]REGISTRY[/PREFIX], such as registry.example.com/restored or registry:5000")
	}
	return place, nil
}

// repository returns the repository at a path below the place.
func (p Place) repository(below string) (imageref.Ref, error) {
	name := path.Join(p.Path, below)
	if name == "" {
		return imageref.Ref{}, fmt.Errorf("%s is a registry, and the name needs a repository in it too", p.Host)
	}
	ref, err := imageref.Parse(p.Host + "/" + name)
	return imageref.Ref{Host: ref.Host, Path: ref.Path}, err
}
