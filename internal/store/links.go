package store

import (
	"context"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/imageref"
)

// repositoryLinks is what a repository's keys say about its manifests, whether or not they are held.
type repositoryLinks struct {
	// name is as stored, and hash as in the keys of holds.
	name, hash string
	// ref is zero for a long name, which only a hold can undo.
	ref       imageref.Ref
	manifests map[digest.Digest]manifestLink
	// tags has a link for each digest that each tag has had.
	tags []manifestLink
	// current has the link of each tag itself. A listing does not show its digest.
	current []manifestLink
}

// manifestLink makes a manifest part of a repository or, if it has a tag, part of that tag's history.
type manifestLink struct {
	key, tag string
	digest   digest.Digest
	written  time.Time
}

func (r *repositoryLinks) named() bool { return r.ref.Path != "" }

// id names what a link stands for. Without a tag, only its manifestMark has a meaning.
func (r *repositoryLinks) id(link manifestLink) imageID {
	return imageID{r.hash, shortHash(withTag(r.ref, link.tag).String()), link.digest}
}

// scanLinks lists the repositories below a prefix that imagevault may have written, by their hashes.
func scanLinks(ctx context.Context, backend Backend, prefix string) (map[string]*repositoryLinks, error) {
	byName, byHash := map[string]*repositoryLinks{}, map[string]*repositoryLinks{}
	for object, err := range backend.Scan(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if !strings.Contains(object.Key, "/_manifests/") {
			continue
		}
		key, known := parseKey(object.Key)
		if !known || key.kind != revisionKind && key.kind != tagHistoryKind && key.kind != tagKind {
			continue
		}
		repository := byName[key.repository]
		if repository == nil {
			if key.foreign() {
				continue
			}
			repository = newRepositoryLinks(key.repository)
			byName[repository.name] = repository
			byHash[repository.hash] = repository
		}
		link := manifestLink{object.Key, key.tag, key.digest, object.Modified}
		switch key.kind {
		case revisionKind:
			repository.manifests[key.digest] = link
		case tagKind:
			repository.current = append(repository.current, link)
		default:
			repository.tags = append(repository.tags, link)
		}
	}
	return byHash, nil
}

// newest returns the digest of the last written of a tag's links that are eligible, if there is one.
func (r *repositoryLinks) newest(tag string, eligible func(manifestLink) bool) digest.Digest {
	var newest manifestLink
	for _, link := range r.tags {
		if link.tag == tag && eligible(link) && !link.written.Before(newest.written) {
			newest = link
		}
	}
	return newest.digest
}

func newRepositoryLinks(name string) *repositoryLinks {
	repository := &repositoryLinks{name: name, manifests: map[digest.Digest]manifestLink{}}
	if hash, long := strings.CutPrefix(name, "long_name/"); long {
		repository.hash = hash[:40] // shortHash is the start of the same hash
		return repository
	}
	repository.ref, _ = ParseRepository(name)
	repository.hash = shortHash(repository.ref.Repository())
	return repository
}
