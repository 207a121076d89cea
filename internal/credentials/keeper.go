package credentials

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/keyring"
)

const (
	// copyLifetime counts from when the Secret was last seen. It outlasts the longest pause of a registry.
	copyLifetime = 12 * time.Hour
	// The copies take at most maxKeptBytes, of which one namespace cannot take more than its share.
	maxKeptBytes             = 16 << 20
	maxKeptBytesPerNamespace = 2 << 20
	// matchOverhead is about what keeping a credential takes beside its text.
	matchOverhead = 256
)

// ErrNoRoom means that a pull secret was not copied, so that its image is exported only if the Secret lasts.
var ErrNoRoom = errors.New("the copies of pull secrets have reached their limit")

// keeper holds copies of pods' credentials for the images that wait for an export, since a short-lived pod's Secret may be
// deleted before a Job starts. The copies never leave memory, except in the order for their image.
type keeper struct {
	mutex sync.Mutex
	// images has the waiting ClusterImages by their name, and byRef the same by reference: one for each store.
	images map[string]*waitingImage
	byRef  map[imageref.Ref][]*waitingImage
	// count, bytes and bytesOf sum up the copies, the last by namespace.
	count, bytes int
	bytesOf      map[string]int
}

type waitingImage struct {
	store   string
	ref     imageref.Ref
	secrets []v1alpha1.SecretReference
	copies  map[v1alpha1.SecretReference]secretCopy
}

// secretCopy is the part of a Secret that matches one image.
type secretCopy struct {
	matches []match
	expires time.Time
}

func (c secretCopy) size() (bytes int) {
	for _, m := range c.matches {
		bytes += matchOverhead + len(m.origin) + len(m.Username) + len(m.Password)
	}
	return bytes
}

// Expect notes that an image waits for an export, until Forget. It does no I/O: Keep makes the copies. A digest takes
// over those of the tags that it ran under, since it may get its ClusterImage long after the pod has gone.
func (r *Reader) Expect(image *v1alpha1.ClusterImage) {
	ref, err := imageref.Parse(image.Spec.Image)
	if err != nil {
		return
	}
	k := &r.kept
	k.mutex.Lock()
	defer k.mutex.Unlock()
	waiting := k.images[image.Name]
	if waiting == nil {
		waiting = &waitingImage{store: image.Spec.Store, ref: ref, copies: map[v1alpha1.SecretReference]secretCopy{}}
		k.images[image.Name] = waiting
		k.byRef[ref] = append(k.byRef[ref], waiting)
	}
	waiting.secrets = image.Status.ImagePullSecrets
	for _, name := range image.Status.RanAs {
		tag, err := imageref.Parse(name)
		if err != nil || tag.Repository() != ref.Repository() {
			continue
		}
		for _, ofTag := range k.byRef[tag] {
			for _, secret := range waiting.secrets {
				if inherited := ofTag.copies[secret]; inherited.expires.After(waiting.copies[secret].expires) {
					k.put(waiting, secret, inherited)
				}
			}
		}
	}
}

// Keep copies the credentials for an expected ClusterImage from those of its pods' Secrets that exist now.
func (r *Reader) Keep(ctx context.Context, name string) (failure error) {
	k := &r.kept
	k.mutex.Lock()
	waiting := k.images[name]
	var secrets []v1alpha1.SecretReference
	if waiting != nil {
		secrets = waiting.secrets
	}
	k.mutex.Unlock()
	var full error
	for _, reference := range secrets {
		secret, err := r.fetch(ctx, r.keyOf(reference))
		if err != nil || secret.version == "" {
			failure = errors.Join(failure, err)
			continue
		}
		copied := secretCopy{expires: r.clock.Now().Add(copyLifetime)}
		origins := secret.origins(reference)
		for _, credential := range keyring.Lookup(secret.entries, waiting.ref) {
			copied.matches = append(copied.matches, match{credential, origins[credential]})
		}
		k.mutex.Lock()
		if k.images[name] == waiting && !k.put(waiting, reference, copied) {
			full = ErrNoRoom
		}
		k.mutex.Unlock()
	}
	if failure != nil {
		return failure
	}
	return full
}

// Forget drops the copies for a ClusterImage.
func (r *Reader) Forget(name string) {
	k := &r.kept
	k.mutex.Lock()
	defer k.mutex.Unlock()
	waiting := k.images[name]
	if waiting == nil {
		return
	}
	for secret := range waiting.copies {
		k.drop(waiting, secret)
	}
	delete(k.images, name)
	k.byRef[waiting.ref] = slices.DeleteFunc(k.byRef[waiting.ref], func(other *waitingImage) bool { return other == waiting })
	if len(k.byRef[waiting.ref]) == 0 {
		delete(k.byRef, waiting.ref)
	}
}

// DropExpired frees the copies and the cached Secrets that are too old to be used.
func (r *Reader) DropExpired() {
	r.secrets.Set(struct{}{}, nil, 0) // this cache frees its expired entries only when it is written to
	k := &r.kept
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, waiting := range k.images {
		for secret, copied := range waiting.copies {
			if !r.clock.Now().Before(copied.expires) {
				k.drop(waiting, secret)
			}
		}
	}
}

// Kept counts the copies: one for each image and Secret.
func (r *Reader) Kept() int {
	r.kept.mutex.Lock()
	defer r.kept.mutex.Unlock()
	return r.kept.count
}

// put replaces a copy, and returns false if there is no room for the new one.
func (k *keeper) put(waiting *waitingImage, secret v1alpha1.SecretReference, copied secretCopy) bool {
	k.drop(waiting, secret)
	size := copied.size()
	if size > maxBytesPerImage || k.bytes+size > maxKeptBytes || k.bytesOf[secret.Namespace]+size > maxKeptBytesPerNamespace {
		return false
	}
	if size > 0 {
		waiting.copies[secret] = copied
		k.count++
		k.bytes += size
		k.bytesOf[secret.Namespace] += size
	}
	return true
}

func (k *keeper) drop(waiting *waitingImage, secret v1alpha1.SecretReference) {
	copied, kept := waiting.copies[secret]
	if !kept {
		return
	}
	delete(waiting.copies, secret)
	k.count--
	k.bytes -= copied.size()
	if k.bytesOf[secret.Namespace] -= copied.size(); k.bytesOf[secret.Namespace] == 0 {
		delete(k.bytesOf, secret.Namespace)
	}
}

// matchesFor returns the copied credentials for a reference, except those of the Secrets that could be read. Another
// store's are left out, since they would put a private image where its owner never sent it.
func (k *keeper) matchesFor(store string, ref imageref.Ref, read map[v1alpha1.SecretReference]bool, now time.Time) (matches []match) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, waiting := range k.byRef[ref] {
		if waiting.store != store {
			continue
		}
		for _, secret := range slices.SortedFunc(maps.Keys(waiting.copies), compareReferences) {
			if copied := waiting.copies[secret]; !read[secret] && now.Before(copied.expires) {
				matches = append(matches, copied.matches...)
			}
		}
	}
	return matches
}

func compareReferences(a, b v1alpha1.SecretReference) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
