// Package naming decides under which names restored images are pushed. It does no I/O.
package naming

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
)

const (
	flatWordsLength = 100
	flatHashLength  = 12
)

// Rules give an image its new name: by the mapping with the longest prefix, or else by Under or Original.
// An image's new name never depends on the other images.
type Rules struct {
	Mappings []Mapping
	// Under, if set, takes images under their stored names, or with Flatten under names of one component.
	Under   *Place
	Flatten bool
	// Original leaves names as they are.
	Original bool
}

// Targets returns the new name of each image, with its tag and digest. It fails, and names every repository at fault,
// if an image has no valid name or could overwrite another.
func (r Rules) Targets(refs []imageref.Ref) (map[imageref.Ref]imageref.Ref, error) {
	var problems []string
	targets := map[imageref.Ref]imageref.Ref{}
	taken := claims{}
	for _, ref := range refs {
		target, err := r.repository(ref)
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s: %v", ref.Repository(), err))
			continue
		}
		target.Tag, target.Digest = ref.Tag, ref.Digest
		if err := taken.add(ref, target); err != nil {
			problems = append(problems, err.Error())
		}
		targets[ref] = target
	}
	if len(problems) > 0 {
		slices.Sort(problems)
		return nil, errors.New(strings.Join(slices.Compact(problems), "\n"))
	}
	return targets, nil
}

// Unused returns the mappings that match none of the images, which is how a misspelt one shows.
func (r Rules) Unused(refs []imageref.Ref) []Mapping {
	return slices.DeleteFunc(slices.Clone(r.Mappings), func(m Mapping) bool {
		return slices.ContainsFunc(refs, func(ref imageref.Ref) bool {
			_, matches := m.cut(ref)
			return matches
		})
	})
}

// Places returns every place that the rules name.
func (r Rules) Places() (places []Place) {
	for _, mapping := range r.Mappings {
		places = append(places, mapping.To)
	}
	if r.Under != nil {
		places = append(places, *r.Under)
	}
	return places
}

func (r Rules) repository(ref imageref.Ref) (imageref.Ref, error) {
	switch longest, rest := r.longestMatches(ref); {
	case slices.ContainsFunc(longest, func(m Mapping) bool { return m.To != longest[0].To }):
		return imageref.Ref{}, fmt.Errorf("--map gives %s more than one target", longest[0].From)
	case len(longest) > 0:
		return longest[0].To.repository(rest)
	case r.Under != nil && r.Flatten:
		return r.Under.repository(flatten(ref))
	case r.Under != nil:
		return r.Under.repository(layout.Repository(ref))
	case !r.Original:
		return imageref.Ref{}, errors.New("no --map matches it: add one, or --to or --original-names for the rest, or name the images to restore")
	case ref.Host == "":
		return imageref.Ref{}, errors.New("its name starts with no valid host: give it a --map")
	}
	return ref, nil
}

// longestMatches returns the mappings that match most of the image's repository, and what they leave of it.
func (r Rules) longestMatches(ref imageref.Ref) (longest []Mapping, rest string) {
	for _, mapping := range r.Mappings {
		switch left, matches := mapping.cut(ref); {
		case !matches:
		case longest == nil || len(left) < len(rest):
			longest, rest = []Mapping{mapping}, left
		case left == rest:
			longest = append(longest, mapping)
		}
	}
	return longest, rest
}

var punctuation = regexp.MustCompile(`[^a-z0-9]+`)

// flatten returns one path component of letters, digits and single dashes, which the strictest registries take.
// The words alone would be the same for a/b-c and a-b/c, so every name ends in a hash.
func flatten(ref imageref.Ref) string {
	words := punctuation.ReplaceAllString(strings.ToLower(ref.Repository()), "-")
	words = words[max(0, len(words)-flatWordsLength):]
	return strings.TrimPrefix(words, "-") + "-" + digest.FromString(ref.Repository()).Encoded()[:flatHashLength]
}

// claims has the first image that goes to each repository, and to each tag.
type claims map[string]imageref.Ref

func (c claims) add(ref, target imageref.Ref) error {
	if first := c.claim(canonical(target), ref); canonical(first) != canonical(ref) {
		return fmt.Errorf("%s and %s would both go to %s: give one a --map of its own", first.Repository(), ref.Repository(), target.Repository())
	}
	if ref.Digest != "" {
		return nil
	}
	// Two spellings of one repository are stored apart, so their tags may have different digests.
	if first := c.claim(canonical(target)+":"+target.Tag, ref); first != ref {
		return fmt.Errorf("%s and %s would both go to %s: restore only one of them", first, ref, target)
	}
	return nil
}

func (c claims) claim(name string, ref imageref.Ref) (first imageref.Ref) {
	if _, taken := c[name]; !taken {
		c[name] = ref
	}
	return c[name]
}
