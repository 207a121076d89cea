package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
)

// AttachmentFailed is the reason for an image that was copied without all of its attachments.
const AttachmentFailed fault.Reason = "AttachmentFailed"

const parallelAttachments = 4 // of one image; a look-up is five requests

// attacher copies the signatures and other attachments of one image. If one fails, the others and the
// image are still exported.
type attacher struct {
	*imageExport
	// held are the attachments of the existing hold. They are kept even if the registry has dropped them.
	held []manifest.Attachment

	lookedUp      map[digest.Digest]bool
	tried         map[manifest.Attachment]bool
	manifestBytes atomic.Int64
	attached      []store.Attached
	failures      []error
}

// run copies the attachments of the graph's manifests, then the attachments of those, and so on.
func (a *attacher) run(ctx context.Context, graph *manifest.Graph, held []manifest.Attachment) error {
	a.held = held
	a.lookedUp = map[digest.Digest]bool{}
	a.tried = map[manifest.Attachment]bool{}
	for subjects := graph.Manifests(); len(subjects) > 0; {
		subjects = a.copyAll(ctx, a.selectNew(a.lookUp(ctx, subjects)))
	}
	// Keep the held attachments that the loop did not reach, because their subject is lost.
	a.copyAll(ctx, a.selectNew(a.held))
	for _, err := range a.failures {
		// Committing after a transient failure of the store would drop an intact attachment from the hold.
		if store.Cause(err) != nil {
			return err
		}
	}
	return ctx.Err()
}

// lookUp returns the attachments of manifests. The registry's come before the held ones, so that a tag
// points to what the registry has now.
func (a *attacher) lookUp(ctx context.Context, manifests []*manifest.Manifest) []manifest.Attachment {
	var subjects []digest.Digest
	for _, m := range manifests {
		if !a.lookedUp[m.Digest] {
			a.lookedUp[m.Digest] = true
			subjects = append(subjects, m.Digest)
		}
	}
	found := make([][]manifest.Attachment, len(subjects))
	a.each(len(subjects), func(i int) (err error) {
		found[i], err = a.from.Attachments(ctx, subjects[i])
		return err
	})
	held := slices.DeleteFunc(slices.Clone(a.held), func(h manifest.Attachment) bool { return !a.lookedUp[h.Subject] })
	return append(slices.Concat(found...), held...)
}

// selectNew returns the attachments that have not been tried yet, up to the limit. Held ones are exempt
// from the limit.
func (a *attacher) selectNew(found []manifest.Attachment) (selected []manifest.Attachment) {
	var overLimit error
	for _, attachment := range found {
		switch {
		case a.tried[attachment], attachment.IsList():
		case len(a.tried) >= manifest.MaxAttachments && !slices.Contains(a.held, attachment):
			overLimit = manifest.TooLarge.Errorf("the image is over the limit of %d attachments", manifest.MaxAttachments)
		default:
			a.tried[attachment] = true
			selected = append(selected, attachment)
		}
	}
	a.addFailure(overLimit)
	return selected
}

// copyAll copies attachments, and returns the manifests of those that succeeded.
func (a *attacher) copyAll(ctx context.Context, attachments []manifest.Attachment) (copied []*manifest.Manifest) {
	graphs := make([]*manifest.Graph, len(attachments))
	a.each(len(attachments), func(i int) (err error) {
		if graphs[i], err = a.copy(ctx, attachments[i]); err != nil {
			return fmt.Errorf("%s: %w", cmp.Or(attachments[i].Tag, attachments[i].Digest.String()), err)
		}
		return nil
	})
	for i, graph := range graphs {
		if graph != nil {
			a.attached = append(a.attached, store.Attached{Attachment: attachments[i], Graph: graph})
			copied = append(copied, graph.Manifests()...)
		}
	}
	return copied
}

func (a *attacher) copy(ctx context.Context, attachment manifest.Attachment) (*manifest.Graph, error) {
	held := slices.Contains(a.held, attachment)
	fetch := func(ctx context.Context, d digest.Digest) (*manifest.Manifest, error) {
		m, err := a.manifests(a.ref, a.from)(ctx, d)
		if err == nil && a.manifestBytes.Add(int64(len(m.Body))) > manifest.MaxGraphBytes && !held {
			return nil, manifest.TooLarge.Errorf("the attachments are over the limit of %d MiB of manifests", manifest.MaxGraphBytes>>20)
		}
		return m, err
	}
	root, err := fetch(ctx, attachment.Digest)
	if err != nil {
		return nil, err
	}
	graph, err := manifest.Load(ctx, root, fetch)
	if err == nil {
		err = a.blobs(ctx, graph)
	}
	if err != nil {
		return nil, err
	}
	return graph, nil
}

// each calls work n times in parallel, and records the failures in order.
func (a *attacher) each(n int, work func(int) error) {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(parallelAttachments)
	for i := range n {
		group.Go(func() error { errs[i] = work(i); return nil })
	}
	_ = group.Wait()
	for _, err := range errs {
		a.addFailure(err)
	}
}

func (a *attacher) addFailure(err error) {
	if err != nil {
		a.failures = append(a.failures, err)
	}
}

// attachmentError summarises the failures of attachments. It quotes only the first, since the others
// mostly repeat it.
func attachmentError(failures ...error) error {
	if cmp.Or(failures...) == nil {
		return nil
	}
	return AttachmentFailed.Errorf("the image is stored, but signatures or other attachments may be missing (failures: %d): %w", len(failures), failures[0])
}
