// Package scan gathers what listings alone reveal about a store's holds and links. It reads no object,
// so damaged content does not affect it.
package scan

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Holds maps the key of each hold below prefix to its image.
func Holds(ctx context.Context, b backend.Backend, prefix string) (map[string]layout.ImageID, error) {
	holds := map[string]layout.ImageID{}
	for key, err := range b.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if id, _, ok := layout.ParseHold(key); ok {
			holds[key] = id
		}
	}
	return holds, nil
}

// EachUnheld calls visit for each of the release marks whose manifest or reference has no hold. The
// holds in ignored, which are about to be deleted, do not count.
func EachUnheld(ctx context.Context, b backend.Backend, marks []string, ignored map[string]layout.ImageID, visit func(ctx context.Context, mark string) error) error {
	byRepository := map[string]map[string]bool{}
	for _, mark := range marks {
		hash := layout.MarkRepository(mark)
		if byRepository[hash] == nil {
			byRepository[hash] = map[string]bool{}
		}
		byRepository[hash][mark] = true
	}
	hashes := slices.Collect(maps.Keys(byRepository))
	unheld := make([][]string, len(hashes))
	err := objects.Parallel(ctx, len(hashes), func(ctx context.Context, i int) error {
		holds, err := Holds(ctx, b, layout.RepositoryHoldsPrefix(hashes[i]))
		candidates := byRepository[hashes[i]]
		for key, id := range holds {
			if _, ignore := ignored[key]; !ignore {
				delete(candidates, id.ManifestMark())
				delete(candidates, id.ReferenceMark())
			}
		}
		unheld[i] = slices.Collect(maps.Keys(candidates))
		return err
	})
	if err != nil {
		return err
	}
	all := slices.Concat(unheld...)
	return objects.Parallel(ctx, len(all), func(ctx context.Context, i int) error { return visit(ctx, all[i]) })
}

// Repository is the manifest and tag links of one repository, whether or not they are held.
type Repository struct {
	// Name is the name as stored, and Hash is what stands for the repository in the keys of holds.
	Name, Hash string
	// Ref is the original name. It is zero for a long name, which only a hold can resolve.
	Ref       imageref.Ref
	Manifests map[digest.Digest]Link
	// History has a link for each digest that each tag has pointed to.
	History []Link
	// Tags has each tag's current link. Their digests are empty, since a listing does not show content.
	Tags []Link
}

// Link is a link to a manifest. Its Tag is empty unless it belongs to a tag or a tag's history.
type Link struct {
	Key, Tag string
	Digest   digest.Digest
	Written  time.Time
}

// Repositories lists the repositories below prefix, by hash. It skips those of other programs.
func Repositories(ctx context.Context, b backend.Backend, prefix string) (map[string]*Repository, error) {
	byName := map[string]*Repository{}
	byHash := map[string]*Repository{}
	for object, err := range b.Scan(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if !strings.Contains(object.Key, "/_manifests/") {
			continue
		}
		key, known := layout.Parse(object.Key)
		if !known || key.Kind != layout.KindManifestLink && key.Kind != layout.KindTagHistoryLink && key.Kind != layout.KindTagLink {
			continue
		}
		repository := byName[key.Repository]
		if repository == nil {
			if key.Foreign() {
				continue
			}
			repository = newRepository(key.Repository)
			byName[repository.Name] = repository
			byHash[repository.Hash] = repository
		}
		link := Link{object.Key, key.Tag, key.Digest, object.Modified}
		switch key.Kind {
		case layout.KindManifestLink:
			repository.Manifests[key.Digest] = link
		case layout.KindTagLink:
			repository.Tags = append(repository.Tags, link)
		default:
			repository.History = append(repository.History, link)
		}
	}
	return byHash, nil
}

func newRepository(name string) *Repository {
	repository := &Repository{Name: name, Manifests: map[digest.Digest]Link{}}
	if hash, long := layout.ParseLongName(name); long {
		repository.Hash = hash
		return repository
	}
	repository.Ref, _ = layout.ParseRepository(name)
	repository.Hash = layout.Hash(repository.Ref.Repository())
	return repository
}

// Named reports whether the repository's original name is known.
func (r *Repository) Named() bool { return r.Ref.Path != "" }

// ID identifies the image that a link points to. For a link without a tag, only the ID's ManifestMark
// is meaningful.
func (r *Repository) ID(link Link) layout.ImageID {
	return layout.ImageID{RepositoryHash: r.Hash, ReferenceHash: layout.Hash(layout.WithTag(r.Ref, link.Tag).String()), Digest: link.Digest}
}

// Newest returns the digest of the most recently written link in a tag's history for which eligible is
// true, or "" if there is none.
func (r *Repository) Newest(tag string, eligible func(Link) bool) digest.Digest {
	var newest Link
	for _, link := range r.History {
		if link.Tag == tag && eligible(link) && !link.Written.Before(newest.Written) {
			newest = link
		}
	}
	return newest.Digest
}
