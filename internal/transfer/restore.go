package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/target"
)

// Restorer pushes stored images to registries during one run. It is safe for concurrent use.
//
// It never writes one thing from two requests at once. The stock registry rewrites its link files in place, and
// refuses a manifest as DIGEST_INVALID if it finds the link of one of its parts empty at that moment.
type Restorer struct {
	Store  *store.Store
	Target *target.Client
	// Traffic counts the run's bytes.
	Traffic Traffic

	index     *store.HoldIndex
	indexOnce sync.Once
	locks     keyedMutex
	// blobs has each blob that a repository is known to have.
	blobs sync.Map
	// mountFrom has, for each blob in a registry, the first repository that got it.
	mountFrom sync.Map
}

// Restored is the name and digest of an image in the target registry.
type Restored struct {
	Name   string
	Digest digest.Digest
	// TrimmedFrom is the stored digest, if the registry refused that index and got one without its lost children.
	TrimmedFrom digest.Digest
	// Replaced are the tags of attachments that pointed to another manifest, which may have later signatures.
	Replaced []Replaced
}

// Replaced is a tag and the digest that it had before a restore.
type Replaced struct {
	Tag    string
	Digest digest.Digest
}

// Restore pushes a stored image and its attachments under the reference to, with their digests unchanged, and skips
// what the registry has. It tries each credential in turn, and then none.
func (r *Restorer) Restore(ctx context.Context, stored, to imageref.Ref, credentials []distribution.Credential) (Restored, error) {
	r.indexOnce.Do(func() { r.index = r.Store.NewHoldIndex() })
	image, err := r.index.Find(ctx, stored)
	if err != nil {
		return Restored{}, err
	}
	if to.Digest != "" { // the tag in TAG@DIGEST is only a comment
		to = to.At(to.Digest)
	}
	var refusal error
	for _, credential := range append(slices.Clone(credentials), distribution.Credential{}) {
		repository, err := r.Target.Open(ctx, to.Host, to.Path, credential)
		push := &imageRestore{Restorer: r, repository: repository, to: to, result: Restored{Name: to.String(), Digest: image.Root.Digest}}
		if err == nil {
			err = push.run(ctx, image)
		}
		if err == nil {
			return push.result, nil
		}
		// Some registries say of a repository that they do not have it, if the credential has no access.
		if reason := fault.ReasonOf(err); reason != distribution.Unauthorized && reason != distribution.NotFound {
			return Restored{}, err
		}
		refusal = cmp.Or(refusal, err)
	}
	return Restored{}, fmt.Errorf("%w (credentials tried: %d)", refusal, len(credentials))
}

// ownTag is the tag of an image that is restored by digest, since many registries delete what has none.
func ownTag(d digest.Digest) string { return "restored-" + manifest.FallbackTag(d) }

// imageRestore is the push of one image to one repository.
type imageRestore struct {
	*Restorer
	repository *target.Repository
	to         imageref.Ref
	result     Restored
}

func (r *imageRestore) run(ctx context.Context, image store.Image) error {
	if err := r.pushParts(ctx, image.Graph); err != nil {
		return r.explainPartial(ctx, image, err)
	}
	if err := r.pushManifest(ctx, image.Root, cmp.Or(r.to.Tag, ownTag(image.Root.Digest))); err != nil && !r.tagTrimmed(ctx, image, err) {
		return r.explainPartial(ctx, image, err)
	}
	return r.pushAttached(ctx, image)
}

// pushParts pushes all of a graph but its root. It checks each blob even if the registry has the manifest, so
// that it repairs a registry that has lost blobs.
func (r *imageRestore) pushParts(ctx context.Context, graph *manifest.Graph) error {
	if err := eachBlob(ctx, graph.Blobs, r.pushBlob); err != nil {
		return err
	}
	for _, m := range graph.Manifests() {
		if m != graph.Root {
			if err := r.pushManifest(ctx, m, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// locked calls write under a lock on one blob, manifest or list of referrers in this repository.
func (r *imageRestore) locked(ctx context.Context, name string, write func() error) error {
	unlock, err := r.locks.lock(ctx, r.to.Repository()+" "+name)
	if err != nil {
		return err
	}
	defer unlock()
	return write()
}

func (r *imageRestore) pushManifest(ctx context.Context, m *manifest.Manifest, tag string) error {
	return r.locked(ctx, "manifest "+m.Digest.String(), func() error { return r.repository.PushManifest(ctx, m, tag) })
}

func (r *imageRestore) pushBlob(ctx context.Context, blob ocispec.Descriptor) error {
	return r.locked(ctx, "blob "+blob.Digest.String(), func() (err error) {
		sent := false
		if _, known := r.blobs.Load(r.to.At(blob.Digest)); !known {
			if sent, err = r.uploadOrMount(ctx, blob); err != nil {
				return err
			}
			r.blobs.Store(r.to.At(blob.Digest), nil)
		}
		if !sent {
			r.Traffic.skipped.Add(blob.Size)
		}
		return nil
	})
}

// uploadOrMount uploads a blob to a registry once in a run. Other repositories that need it wait, and then ask
// the registry to mount it from the first; if that is declined, they upload it too.
func (r *imageRestore) uploadOrMount(ctx context.Context, blob ocispec.Descriptor) (sent bool, err error) {
	key := r.to.Host + "@" + blob.Digest.String()
	unlock, err := r.locks.lock(ctx, key)
	if err != nil {
		return false, err
	}
	defer unlock()
	content := target.Blob{Descriptor: blob, Open: func() (io.ReadCloser, error) { return r.Traffic.open(ctx, r.Store, blob) }}
	if first, found := r.mountFrom.Load(key); found {
		content.MountFrom = first.(string)
		unlock()
	}
	if sent, err = r.repository.PushBlob(ctx, content); err == nil {
		r.mountFrom.LoadOrStore(key, r.to.Path)
	}
	return sent, err
}

// pushAttached pushes every attachment that it can, and then lists the referrers that the registry does not list itself.
func (r *imageRestore) pushAttached(ctx context.Context, image store.Image) error {
	failures := image.Damage
	tagged := map[string]bool{}
	unlisted := map[digest.Digest][]*manifest.Manifest{}
	for _, attached := range image.Attached {
		err := r.pushParts(ctx, attached.Graph)
		switch {
		case err != nil:
		case attached.Tag == "":
			err = r.locked(ctx, "manifest "+attached.Digest.String(), func() error {
				listed, err := r.repository.PushReferrer(ctx, attached.Root)
				if err == nil && !listed {
					unlisted[attached.Subject] = append(unlisted[attached.Subject], attached.Root)
				}
				return err
			})
		case tagged[attached.Tag]: // the newest has the tag
			err = r.pushManifest(ctx, attached.Root, "")
		default:
			tagged[attached.Tag] = true
			err = r.tagAttachment(ctx, attached)
		}
		failures = errors.Join(failures, err)
	}
	for _, subject := range slices.Sorted(maps.Keys(unlisted)) {
		failures = errors.Join(failures, r.locked(ctx, "referrers "+subject.String(), func() error {
			return r.repository.ListReferrers(ctx, subject, unlisted[subject])
		}))
	}
	if failures != nil {
		return AttachmentFailed.Errorf("the image was pushed, but not all of its signatures and other attachments: %w", failures)
	}
	return nil
}

func (r *imageRestore) tagAttachment(ctx context.Context, attached store.Attached) error {
	before, err := r.repository.Resolve(ctx, attached.Tag)
	if err != nil {
		return err
	}
	if before != "" && !target.IsDigestOf(before, attached.Root) {
		r.result.Replaced = append(r.result.Replaced, Replaced{attached.Tag, before})
	}
	return r.pushManifest(ctx, attached.Root, attached.Tag)
}
