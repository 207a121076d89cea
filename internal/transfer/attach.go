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

// attacher copies the attachments of one image. One that fails costs neither the others nor the image.
type attacher struct {
	*imageExport
	// held is what the hold has already. It stays, whatever the source has dropped since.
	held []manifest.Attachment

	asked         map[digest.Digest]bool
	tried         map[manifest.Attachment]bool
	manifestBytes atomic.Int64
	attached      []store.Attached
	failures      []error
}

// run copies what is about the graph's manifests, then what is about those attachments, and so on.
func (a *attacher) run(ctx context.Context, graph *manifest.Graph, held []manifest.Attachment) error {
	a.held, a.asked, a.tried = held, map[digest.Digest]bool{}, map[manifest.Attachment]bool{}
	for subjects := graph.Manifests(); len(subjects) > 0; {
		subjects = a.copyAll(ctx, a.admit(a.lookUp(ctx, subjects)))
	}
	// The subject of one that is held may have been lost.
	a.copyAll(ctx, a.admit(a.held))
	for _, err := range a.failures {
		// Going on after a hiccup of the store would drop a sound attachment from the hold.
		if store.Cause(err) != nil {
			return err
		}
	}
	return ctx.Err()
}

// lookUp puts what the source has now before what is held, so that a tag means the former.
func (a *attacher) lookUp(ctx context.Context, manifests []*manifest.Manifest) []manifest.Attachment {
	var subjects []digest.Digest
	for _, m := range manifests {
		if !a.asked[m.Digest] {
			a.asked[m.Digest], subjects = true, append(subjects, m.Digest)
		}
	}
	found := make([][]manifest.Attachment, len(subjects))
	a.each(len(subjects), func(i int) (err error) {
		found[i], err = a.from.Attachments(ctx, subjects[i])
		return err
	})
	held := slices.DeleteFunc(slices.Clone(a.held), func(h manifest.Attachment) bool { return !a.asked[h.Subject] })
	return append(slices.Concat(found...), held...)
}

// admit returns those that are still to be tried. The limit never turns away one that is held.
func (a *attacher) admit(found []manifest.Attachment) (admitted []manifest.Attachment) {
	var refusal error
	for _, attachment := range found {
		switch {
		case a.tried[attachment], attachment.IsList():
		case len(a.tried) >= manifest.MaxAttachments && !slices.Contains(a.held, attachment):
			refusal = manifest.TooLarge.Errorf("the image is over the limit of %d attachments", manifest.MaxAttachments)
		default:
			a.tried[attachment], admitted = true, append(admitted, attachment)
		}
	}
	a.note(refusal)
	return admitted
}

// copyAll returns the manifests that it copied.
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

func (a *attacher) each(n int, work func(int) error) {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(parallelAttachments)
	for i := range n {
		group.Go(func() error { errs[i] = work(i); return nil })
	}
	_ = group.Wait()
	for _, err := range errs {
		a.note(err)
	}
}

func (a *attacher) note(err error) {
	if err != nil {
		a.failures = append(a.failures, err)
	}
}

// incomplete gives only the first failure, for the others mostly repeat it.
func incomplete(failures ...error) error {
	if cmp.Or(failures...) == nil {
		return nil
	}
	return AttachmentFailed.Errorf("the image is stored, but signatures or other attachments may be missing (failures: %d): %w", len(failures), failures[0])
}
