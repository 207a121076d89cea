package runner

import (
	"cmp"
	"context"
	"crypto/x509"
	"log"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// export is one run of the export task.
type export struct {
	order   work.Order
	backend backend.Backend
	logger  *log.Logger

	mutex             sync.Mutex
	succeeded, failed []work.Answer
	pause             *work.Pause
}

func (e *export) run(ctx context.Context, roots *x509.CertPool) (work.Report, error) {
	s, err := openKnown(ctx, e.backend, e.order.StoreID)
	if err != nil {
		return work.Report{}, err
	}
	exporter := &transfer.Exporter{
		Source: newSourceClient(e.order.Registries, roots), Store: s, Holder: e.order.Holder, Platforms: e.order.Platforms,
	}
	health := &health{backend: e.backend, id: s.ID()}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	transfer.Each(ctx, e.order.Images, func(index int, image work.Image) {
		exported, err := e.exportImage(ctx, exporter, image)
		if store.Cause(err) != nil && !health.check(ctx) {
			stop()
		}
		answer := work.Answer{Index: index}
		if image.Foreign != "" && (err == nil || fault.ReasonOf(err) == source.NotFound) {
			exported.SourceError = cmp.Or(e.checkForeign(ctx, exporter, image, &answer), exported.SourceError)
		}
		if err == nil {
			e.succeed(answer, exported)
		} else if ctx.Err() == nil { // otherwise the image is not to blame, and stays pending
			answer.Absent = absent(ctx, s, image)
			e.fail(answer, err)
		}
	})
	// Successes come first, because a report that is too long loses its end.
	return work.Report{
		StoreID: s.ID(), Pause: e.pause, Answers: append(e.succeeded, e.failed...),
		MovedBytes: exporter.Traffic.Moved(), SavedBytes: exporter.Traffic.Saved(),
	}, health.fault
}

func (e *export) exportImage(ctx context.Context, exporter *transfer.Exporter, image work.Image) (transfer.Exported, error) {
	ref, d, err := parseImage(image)
	if err != nil {
		return transfer.Exported{}, err
	}
	kept, err := keptDigest(ctx, exporter, ref, image)
	if err != nil {
		return transfer.Exported{}, err
	}
	exported, err := withLogins(ctx, e.order.Registries, ref, image, func(logins []source.Login) (transfer.Exported, error) {
		if kept != "" {
			// A digest that neither the store nor the registry has whole is no reason to go without the tag.
			if exported, err := exporter.ExportAs(ctx, ref, kept, logins); fault.ReasonOf(err) != source.NotFound {
				return exported, err
			}
		}
		if image.Running {
			return exporter.ExportRunning(ctx, ref, running(image), logins)
		}
		return exporter.ExportAs(ctx, ref, d, logins)
	})
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.pause = cmp.Or(pauseFor(ref, cmp.Or(err, exported.SourceError, exported.AttachmentError)), e.pause)
	return exported, err
}

// checkForeign adds to the answer whether the stored tag covers the digest that a node reported under another repository.
func (e *export) checkForeign(ctx context.Context, exporter *transfer.Exporter, image work.Image, answer *work.Answer) error {
	tag, tagErr := imageref.Parse(image.Reference)
	reported, err := imageref.Parse(image.Foreign)
	if err := cmp.Or(tagErr, err); err != nil {
		return err
	}
	answer.Distinct, err = withLogins(ctx, e.order.Registries, tag, image, func(logins []source.Login) (bool, error) {
		return exporter.IsDistinct(ctx, tag, reported, logins)
	})
	if err == nil {
		answer.Checked = reported.Digest.String()
	}
	return err
}

// keptDigest is the digest of the hold that the order wants the tag to stay with, if there is one.
func keptDigest(ctx context.Context, exporter *transfer.Exporter, tag imageref.Ref, image work.Image) (digest.Digest, error) {
	if image.Keep == "" {
		return "", nil
	}
	holds, err := exporter.Store.HoldsOn(ctx, tag)
	if err != nil || len(holds) == 0 {
		return "", err
	}
	hold := holds[0]
	if image.Keep == work.KeepOwn {
		hold = transfer.NewestOf(holds, exporter.Holder)
	}
	if hold.Time.Unix() <= image.KeepAfter {
		return "", nil
	}
	return hold.Digest, nil
}

// running is for an image whose digest has been parsed.
func running(image work.Image) transfer.Running {
	reported := transfer.Running{Digest: digest.Digest(image.Digest)}
	reported.OtherName, _ = imageref.Parse(image.OtherName) // most images have none
	return reported
}

// absent is false when in doubt, so that a hiccup of the store takes no image's Exported away.
func absent(ctx context.Context, s *store.Store, image work.Image) bool {
	ref, err := imageref.Parse(image.Reference)
	if err == nil {
		_, err = s.Find(ctx, ref)
	}
	return store.Lacks(err)
}

func (e *export) succeed(answer work.Answer, exported transfer.Exported) {
	answer.Digest = exported.Digest.String()
	answer.Size = exported.Size
	answer.Platforms = exported.Platforms
	answer.Public = exported.Public
	switch {
	case exported.SourceError != nil:
		answer.Fault = publish(cmp.Or(exported.AttachmentError, exported.SourceError)) // a lost signature matters more
		e.logger.Printf("kept %s as %s from the store: %v", exported.Reference, exported.Digest, exported.SourceError)
	case exported.AttachmentError != nil:
		answer.Fault = publish(exported.AttachmentError)
		e.logger.Printf("exported %s as %s: %v", exported.Reference, exported.Digest, exported.AttachmentError)
	default:
		e.logger.Printf("exported %s as %s", exported.Reference, exported.Digest)
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.succeeded = append(e.succeeded, answer)
}

func (e *export) fail(answer work.Answer, err error) {
	e.logger.Printf("failed %q: %v", e.order.Images[answer.Index].Reference, err)
	answer.Fault = publish(err)
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.failed = append(e.failed, answer)
}
