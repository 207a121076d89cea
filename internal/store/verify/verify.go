// Package verify checks that what a hold keeps is in the store and undamaged.
package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/distinct"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/internal/objects"
)

// Depth is how thoroughly a Verifier checks layers and configs. Manifests, links and tags are always read.
type Depth int

const (
	// Presence checks each blob's size, and reads it only if it seems absent, is marked or has the wrong size.
	Presence Depth = iota
	// Content hashes every blob.
	Content
)

// Verifier checks holds during one run. It checks each blob once, however many holds share it, and marks
// those with wrong bytes so that the next export repairs them. It is safe for concurrent use, if all calls
// have the same context.
type Verifier struct {
	store    *store.Store
	depth    Depth
	findings sync.Map      // digest → func() finding
	hashing  chan struct{} // a semaphore

	mutex   sync.Mutex
	hashed  int64
	markErr error
}

type finding struct {
	damage string
	err    error
}

// New returns a Verifier for one run.
func New(s *store.Store, depth Depth) *Verifier {
	return &Verifier{store: s, depth: depth, hashing: make(chan struct{}, objects.Concurrency)}
}

// Result is the outcome of verifying an image.
type Result struct {
	// Damage names each thing that is missing or wrong.
	Damage []string
	// Err is the first failure of the store. What could not be read counts as neither intact nor damaged.
	Err error
}

// Summary returns all of the damage on one line.
func (r Result) Summary() string { return strings.Join(r.Damage, "; ") }

func (r *Result) add(damage string, err error) {
	if damage != "" && !slices.Contains(r.Damage, damage) {
		r.Damage = append(r.Damage, damage)
	}
	r.Err = cmp.Or(r.Err, err)
}

// Verify checks the manifests, tags, blobs and links that holds reach, attachments included.
func (v *Verifier) Verify(ctx context.Context, holds ...store.Hold) (result Result) {
	for _, hold := range distinct.By(holds, store.Hold.Scope) {
		found := v.inspect(ctx, hold)
		result.add("", found.Err)
		for _, damage := range found.Damage {
			result.add(damage, nil)
		}
	}
	return result
}

// Hashed returns the total size of the blobs hashed so far.
func (v *Verifier) Hashed() int64 {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.hashed
}

// MarkError returns the first failure to write a damage mark. Without its mark, an export does not repair
// a blob.
func (v *Verifier) MarkError() error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.markErr
}

// blob checks a blob, or returns the result of an earlier check.
func (v *Verifier) blob(ctx context.Context, blob ocispec.Descriptor) finding {
	once, _ := v.findings.LoadOrStore(blob.Digest, sync.OnceValue(func() (found finding) {
		found.damage, found.err = v.checkBlob(ctx, blob)
		return found
	}))
	return once.(func() finding)()
}

func (v *Verifier) checkBlob(ctx context.Context, blob ocispec.Descriptor) (damage string, err error) {
	if v.depth == Presence {
		// Confirm an absence with a read, since S3 answers a HEAD alike for a missing key and a missing bucket.
		if present, err := v.store.HasBlob(ctx, blob); present || err != nil {
			return "", err
		}
	}
	switch err := v.hash(ctx, blob); {
	case err == nil:
		v.record(blob, v.store.DamageMarks().MarkRepaired(ctx, blob.Digest))
		return "", nil
	case fault.ReasonOf(err) == manifest.DigestMismatch:
		v.record(blob, v.store.DamageMarks().MarkDamaged(ctx, blob.Digest))
		return fmt.Sprintf("blob %s has wrong bytes", blob.Digest), nil
	default:
		return damageIfMissing("blob "+blob.Digest.String(), err)
	}
}

func (v *Verifier) hash(ctx context.Context, blob ocispec.Descriptor) error {
	v.hashing <- struct{}{}
	defer func() { <-v.hashing }()
	if err := ctx.Err(); err != nil {
		return err
	}
	body, err := v.store.Backend().Get(ctx, layout.Blob(blob.Digest))
	if err != nil {
		return err
	}
	defer body.Close()
	// Reads of a file ignore ctx, and a Job that is being stopped has only seconds to report.
	defer context.AfterFunc(ctx, func() { _ = body.Close() })()
	err = manifest.NewChecker(blob, body).Finish()
	return cmp.Or(ctx.Err(), err)
}

func (v *Verifier) record(blob ocispec.Descriptor, markErr error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.hashed += blob.Size
	v.markErr = cmp.Or(v.markErr, markErr)
}
