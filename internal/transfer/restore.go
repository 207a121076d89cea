package transfer

import (
	"context"
	"errors"
	"path"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
)

// Restorer pushes stored images to one registry. It is safe for concurrent use.
type Restorer struct {
	Store    *store.Store
	Registry *source.Registry
	// Prefix goes before each repository's stored name. It may be empty.
	Prefix string
	Logins authn.Keychain
	// Traffic counts the run's bytes.
	Traffic Traffic

	turns turns
	homes sync.Map // digest → where the registry is known to have that blob
	// listing guards fallback tags, which are read, extended and written back.
	listing sync.Map // subject → *sync.Mutex
}

// Restored is an image in its new place.
type Restored struct {
	Name   string
	Digest digest.Digest
}

// RestoredRepository is where an image goes in the target registry.
func RestoredRepository(prefix string, ref imageref.Ref) string {
	return path.Join(prefix, layout.Repository(ref))
}

// RestoreAs pushes what the registry lacks of a stored image and its attachments, with their digests
// unchanged. It goes under ref, which may be another name in the repository, such as a tag that has moved on.
func (r *Restorer) RestoreAs(ctx context.Context, stored, ref imageref.Ref) (Restored, error) {
	image, err := r.Store.Find(ctx, stored)
	if err != nil {
		return Restored{}, err
	}
	repository := r.Registry.Name.Repo(RestoredRepository(r.Prefix, ref))
	var target name.Reference = repository.Tag(ref.Tag)
	if ref.Digest != "" {
		target = repository.Digest(ref.Digest.String())
	}
	err = r.push(ctx, target, image.Graph, (*remote.Pusher).Push)
	// The children of a refused partial index are usable, and so need their signatures.
	if err == nil || fault.ReasonOf(err) == PartialIndex {
		err = errors.Join(r.explain(repository, err), r.pushAttached(ctx, repository, image))
	} else {
		err = r.explain(repository, err)
	}
	if err != nil {
		return Restored{}, err
	}
	return Restored{target.Name(), image.Root.Digest}, nil
}

func (r *Restorer) explain(repository name.Repository, err error) error {
	if cause := store.Cause(err); cause != nil {
		return cause
	}
	return r.Registry.Explain("a push to "+repository.RepositoryStr(), err)
}

// putManifest is the pusher's Push, which skips a manifest that is there, or its Put, which does not.
type putManifest func(*remote.Pusher, context.Context, name.Reference, remote.Taggable) error

// push asks for each blob even if the manifest is there, so that it mends a registry that has lost some.
func (r *Restorer) push(ctx context.Context, target name.Reference, graph *manifest.Graph, put putManifest) error {
	// A pusher shares uploads and their failures, so each image has its own.
	pusher, err := remote.NewPusher(remote.WithTransport(r.Registry.Transport), remote.WithAuthFromKeychain(r.Logins),
		remote.WithUserAgent("imagevault"), remote.WithNondistributable)
	if err != nil {
		return err
	}
	err = eachBlob(ctx, graph.Blobs, func(ctx context.Context, blob ocispec.Descriptor) error {
		return r.pushBlob(ctx, pusher, target.Context(), blob)
	})
	if err != nil {
		return err
	}
	for _, m := range graph.Manifests() {
		for _, place := range placesOf(m, graph, target) {
			if err := put(pusher, ctx, place, storedManifest{m}); err != nil {
				return explainRefusal(target.Context(), graph, m, err)
			}
		}
	}
	return nil
}

// placesOf names where a manifest of the graph is pushed to.
func placesOf(m *manifest.Manifest, graph *manifest.Graph, target name.Reference) []name.Reference {
	byDigest := target.Context().Digest(m.Digest.String())
	switch _, tagged := target.(name.Tag); {
	case m != graph.Root || !tagged:
		return []name.Reference{byDigest}
	case m.Digest.Algorithm() != digest.SHA256: // under a tag alone, the registry would give it another digest
		return []name.Reference{byDigest, target}
	}
	return []name.Reference{target}
}

type storedManifest struct{ manifest *manifest.Manifest }

func (m storedManifest) RawManifest() ([]byte, error) { return m.manifest.Body, nil }

func (m storedManifest) MediaType() (types.MediaType, error) {
	return types.MediaType(m.manifest.MediaType), nil
}
