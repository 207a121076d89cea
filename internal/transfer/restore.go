package transfer

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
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
	Prefix   string
	Keychain authn.Keychain
	// Traffic counts the run's bytes.
	Traffic Traffic

	blobLocks keyedMutex
	pushed    sync.Map // digest → the first repository that got the blob, to mount it from
	// subjectLocks serialise the updates of each fallback tag, which are read-modify-write.
	subjectLocks sync.Map // subject → *sync.Mutex
}

// Restored is the name and digest of an image in the target registry.
type Restored struct {
	Name   string
	Digest digest.Digest
}

// RestoredRepository is where an image goes in the target registry.
func RestoredRepository(prefix string, ref imageref.Ref) string {
	return path.Join(prefix, layout.Repository(ref))
}

// RestoreAs pushes a stored image and its attachments with their digests unchanged, skipping what the
// registry has. It pushes them under ref, which may differ from stored: a snapshot restores a digest under
// a tag that has since moved.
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

// push checks each blob even if the registry has the manifest, so that it repairs a registry that has lost
// blobs.
func (r *Restorer) push(ctx context.Context, target name.Reference, graph *manifest.Graph, put putManifest) error {
	// Use a pusher for each image, because a shared one would also share the failures of its uploads.
	pusher, err := remote.NewPusher(remote.WithTransport(r.Registry.Transport), remote.WithAuthFromKeychain(r.Keychain),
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
		for _, place := range targetsOf(m, graph, target) {
			if err := put(pusher, ctx, place, storedManifest{m}); err != nil {
				return explainRefusal(target.Context(), graph, m, err)
			}
		}
	}
	return nil
}

// targetsOf returns the references under which a manifest of the graph is pushed.
func targetsOf(m *manifest.Manifest, graph *manifest.Graph, target name.Reference) []name.Reference {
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

// pushBlob uploads a blob once in a run. Other repositories that need it wait, and then ask the
// registry to mount it from the first; if that is declined, they upload it too.
func (r *Restorer) pushBlob(ctx context.Context, pusher *remote.Pusher, repository name.Repository, blob ocispec.Descriptor) error {
	done, err := r.blobLocks.lock(ctx, blob.Digest.String())
	if err != nil {
		return err
	}
	defer done()
	content := &storedBlob{blob: blob, open: func() (io.ReadCloser, error) { return r.Traffic.open(ctx, r.Store, blob) }}
	layer, err := partial.CompressedToLayer(content)
	if err != nil {
		return err
	}
	if first, ok := r.pushed.Load(blob.Digest); ok {
		layer = &remote.MountableLayer{Layer: layer, Reference: first.(name.Reference)}
		done()
	}
	if err := pusher.Upload(ctx, repository, layer); err != nil {
		return err
	}
	r.pushed.LoadOrStore(blob.Digest, repository.Digest(blob.Digest.String()))
	if !content.opened.Load() {
		r.Traffic.skipped.Add(blob.Size)
	}
	return nil
}

// storedBlob adapts a stored blob to go-containerregistry, which opens it only if the registry needs it.
type storedBlob struct {
	blob   ocispec.Descriptor
	open   func() (io.ReadCloser, error)
	opened atomic.Bool
}

func (b *storedBlob) Compressed() (io.ReadCloser, error) {
	b.opened.Store(true)
	return b.open()
}

func (b *storedBlob) Size() (int64, error) { return b.blob.Size, nil }

func (b *storedBlob) MediaType() (types.MediaType, error) {
	return types.MediaType(b.blob.MediaType), nil
}

func (b *storedBlob) Digest() (v1.Hash, error) {
	return v1.Hash{Algorithm: b.blob.Digest.Algorithm().String(), Hex: b.blob.Digest.Encoded()}, nil
}

// pushAttached pushes every attachment that it can. Where the registry has no referrers API, the
// library adds each referrer to the fallback tag, beside those that are listed there already.
func (r *Restorer) pushAttached(ctx context.Context, repository name.Repository, image store.Image) error {
	failures := image.Damage
	tagged := map[string]bool{}
	for _, attached := range image.Attached {
		var target name.Reference = repository.Digest(attached.Digest.String())
		if attached.Tag != "" && !tagged[attached.Tag] {
			target = repository.Tag(attached.Tag)
			tagged[attached.Tag] = true
		}
		put := (*remote.Pusher).Push
		if attached.Tag == "" {
			put = (*remote.Pusher).Put // an interrupted run may have pushed a referrer and not listed it
		}
		lock, _ := r.subjectLocks.LoadOrStore(repository.Digest(attached.Subject.String()).Name(), new(sync.Mutex))
		lock.(*sync.Mutex).Lock()
		failures = errors.Join(failures, r.explain(repository, r.push(ctx, target, attached.Graph, put)))
		lock.(*sync.Mutex).Unlock()
	}
	if failures != nil {
		return AttachmentFailed.Errorf("the image was pushed, but not all of its signatures and other attachments: %w", failures)
	}
	return nil
}

// PartialIndex is the reason for an index that a registry refuses because children were omitted.
const PartialIndex fault.Reason = "PartialIndex"

// explainRefusal gives a reason and advice for the known cases in which a registry rejects a valid
// manifest.
func explainRefusal(repository name.Repository, graph *manifest.Graph, m *manifest.Manifest, err error) error {
	answer, answered := errors.AsType[*transport.Error](err)
	switch {
	case !answered || !slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusInternalServerError}, answer.StatusCode):
		return err
	case answer.StatusCode == http.StatusBadRequest && m.Digest.Algorithm() != digest.SHA256:
		return manifest.Unsupported.Errorf("%s refuses manifest %s (HTTP %d): restore to a registry that takes %s digests, or serve the store itself",
			repository.RegistryStr(), m.Digest, answer.StatusCode, m.Digest.Algorithm())
	case slices.ContainsFunc(m.Blobs, func(blob ocispec.Descriptor) bool { return len(blob.URLs) > 0 }):
		return ForeignLayer.Errorf("%s refuses manifest %s (HTTP %d), which gives URLs for its layers: let the registry accept those "+
			"(validation.manifests.urls.allow in the stock registry), or serve the store itself", repository.RegistryStr(), m.Digest, answer.StatusCode)
	case answer.StatusCode != http.StatusInternalServerError &&
		slices.ContainsFunc(m.Children, func(child ocispec.Descriptor) bool { return slices.Contains(graph.Omitted, child.Digest) }):
		return PartialIndex.Errorf("%s refuses index %s (HTTP %d), because only some of its platforms were exported: "+
			"export it again with all platforms, serve the store itself, or use what was pushed: %s",
			repository.RegistryStr(), m.Digest, answer.StatusCode, keptChildren(repository, graph, m))
	}
	return err
}

func keptChildren(repository name.Repository, graph *manifest.Graph, index *manifest.Manifest) string {
	var kept []string
	for _, child := range index.Children {
		if platform := manifest.PlatformName(child.Platform); platform != "" && graph.Has(child.Digest) {
			kept = append(kept, repository.Digest(child.Digest.String()).Name()+" for "+platform)
		}
	}
	return strings.Join(kept, ", ")
}
