package coverage

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/imageref"
)

// digestPrefix matches a digest or its start, as tables print it.
var digestPrefix = regexp.MustCompile(`^(?:sha256:([0-9a-f]{4,64})|([0-9a-f]{12,64}))$`)

// Find returns the image that a person means by some text: a reference, a repository that has only one image,
// a digest or its start, or the name of a ClusterImage.
func (d *Details) Find(written string) (Image, error) {
	text := strings.TrimSpace(written)
	for _, scheme := range []string{"docker://", "docker-pullable://", "oci://", "https://", "clusterimage/"} {
		text = strings.TrimPrefix(text, scheme)
	}
	for _, image := range d.Images {
		if image.Name == text && image.Registry == "" {
			return image, nil // a workload has this invalid reference
		}
		for _, stored := range image.Copies {
			if stored.ClusterImage == text {
				text = stored.Image
			}
		}
	}
	meant, err := d.candidates(text)
	if err != nil {
		return Image{}, err
	}
	switch names := sets.List(namesOf(meant)); {
	case len(names) == 1:
		return d.gather(meant[0]), nil
	case len(names) > 1:
		return Image{}, fmt.Errorf("%q fits %d images, so name one: %s", written, len(names), strings.Join(names[:min(len(names), 10)], ", "))
	}
	var names []string
	for _, image := range d.Images {
		names = append(names, image.Name)
	}
	workload, hint := "workload", ""
	if len(d.WithoutPods.Unread) > 0 {
		workload = "workload that could be read"
	}
	if nearest := imageref.Nearest(text, names); len(nearest) > 0 {
		hint = "; the nearest are " + strings.Join(nearest, ", ")
	}
	return Image{}, fmt.Errorf("no %s uses %q, and it has no ClusterImage%s", workload, written, hint)
}

// candidates returns the references that text may mean, with repeats.
func (d *Details) candidates(text string) (meant []imageref.Ref, _ error) {
	repository, start, hasDigest := strings.Cut(text, "@")
	if !hasDigest {
		repository, start = "", text
	}
	if match := digestPrefix.FindStringSubmatch(start); match != nil {
		if full := d.parser.Parse(text); hasDigest && full.Err == nil {
			return d.exactly(full.Ref), nil
		}
		within := d.parser.Parse(repository).Ref
		for _, image := range d.Images {
			for _, ref := range image.references() {
				if strings.HasPrefix(ref.Digest.String(), "sha256:"+match[1]+match[2]) && (!hasDigest || sameRepository(ref, within)) {
					meant = append(meant, ref.At(ref.Digest))
				}
			}
		}
		return meant, nil
	}
	parsed := d.parser.Parse(text)
	if parsed.Err != nil {
		return nil, parsed.Err
	}
	if meant = d.exactly(parsed.Ref); len(meant) > 0 || strings.ContainsAny(path.Base(text), ":@") {
		return meant, nil
	}
	// The text has no tag, and the repository has no "latest".
	for _, image := range d.Images {
		if ref, err := imageref.Parse(image.Name); err == nil && sameRepository(ref, parsed.Ref) {
			if ref.Tag != "" {
				ref.Digest = ""
			}
			meant = append(meant, ref)
		}
	}
	return meant, nil
}

func (d *Details) exactly(ref imageref.Ref) []imageref.Ref {
	if image := d.gather(ref); len(image.Uses)+len(image.Copies) == 0 {
		return nil
	}
	return []imageref.Ref{ref}
}

// gather collects what is known about a tag, pinned or not, or about a digest under any tag.
func (d *Details) gather(wanted imageref.Ref) Image {
	found := Image{Name: wanted.String(), Registry: wanted.Host, Copies: []Copy{}, Uses: []Use{}, Gaps: []Gap{}}
	for _, image := range d.Images {
		own, err := imageref.Parse(image.Name)
		if err != nil || !sameRepository(own, wanted) {
			continue
		}
		// fits reports whether the image is the wanted one where it has this digest, which is "" if that is not known.
		fits := func(digest string) bool {
			switch {
			case wanted.Digest == "":
				return own.Tag == wanted.Tag
			case own.Digest != "":
				return own.Digest == wanted.Digest
			case digest == "":
				return slices.ContainsFunc(image.Copies, func(c Copy) bool { return c.Image == image.Name && c.Digest == wanted.Digest.String() })
			}
			return digest == wanted.Digest.String()
		}
		for _, use := range image.Uses {
			if fits(use.RunningDigest) {
				found.Uses = append(found.Uses, use)
			}
		}
		for _, gap := range image.Gaps {
			if fits(gap.RunningDigest) {
				found.Gaps = append(found.Gaps, gap)
			}
		}
		for _, stored := range image.Copies {
			storedAs, _ := imageref.Parse(stored.Image) // an invalid one has no tag and no digest
			repeated := slices.ContainsFunc(found.Copies, func(c Copy) bool { return c.ClusterImage == stored.ClusterImage })
			if (fits(cmp.Or(stored.Digest, storedAs.Digest.String())) || wanted.Digest == "" && storedAs.Tag == wanted.Tag) && !repeated {
				found.Copies = append(found.Copies, stored)
			}
		}
	}
	found.setState()
	return found
}

// references returns the image's name, and a reference to each digest that is stored or runs under it.
func (i Image) references() []imageref.Ref {
	own, err := imageref.Parse(i.Name)
	if err != nil {
		return nil
	}
	refs := []imageref.Ref{own}
	for _, stored := range i.Copies {
		refs = append(refs, own.At(digest.Digest(stored.Digest)))
	}
	for _, use := range i.Uses {
		refs = append(refs, own.At(digest.Digest(use.RunningDigest)))
	}
	return refs
}

func sameRepository(a, b imageref.Ref) bool { return a.Repository() == b.Repository() }

func namesOf(refs []imageref.Ref) sets.Set[string] {
	names := sets.New[string]()
	for _, ref := range refs {
		names.Insert(ref.String())
	}
	return names
}
