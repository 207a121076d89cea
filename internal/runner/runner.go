// Package runner carries out the order of a Job.
package runner

import (
	"context"
	"log"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backends"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	storeverify "github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/work"
)

// Reasons for which a Job refuses what it was given.
const (
	invalidOrder     fault.Reason = "InvalidOrder"
	invalidTrustedCA fault.Reason = "InvalidTrustedCA"
	invalidReference fault.Reason = "InvalidReference"
	storeChanged     fault.Reason = work.StoreChanged
)

// finalReasons are about the image itself, and do not pass with time.
var finalReasons = []fault.Reason{invalidReference, source.NodeLocal, httpx.ForbiddenAddress, manifest.Unsupported, manifest.TooLarge}

// Run answers an encoded order. If ctx ends early, the report has what was finished by then.
func Run(ctx context.Context, encodedOrder []byte, logger *log.Logger) work.Report {
	report, err := run(ctx, encodedOrder, logger)
	if err != nil && ctx.Err() == nil {
		logger.Print(err)
		report.Fault = publish(err)
	}
	return report
}

func run(ctx context.Context, encodedOrder []byte, logger *log.Logger) (work.Report, error) {
	order, err := work.DecodeOrder(encodedOrder)
	if err != nil {
		return work.Report{}, invalidOrder.Errorf("%w", err)
	}
	roots, err := httpx.Roots(order.TrustedCA)
	if err != nil {
		return work.Report{}, invalidTrustedCA.Errorf("%w", err)
	}
	if order.Store == (backend.Location{}) {
		return work.Report{}, invalidOrder.Errorf("the order names no store")
	}
	backend, err := backends.Open(order.Store, roots)
	if err != nil {
		return work.Report{}, err
	}
	switch order.Task {
	case work.Probe:
		return probe(ctx, backend)
	case work.Export:
		return (&export{order: order, backend: backend, logger: logger}).run(ctx, roots)
	case work.CheckSource:
		return checkSources(ctx, order, backend, roots, logger)
	case work.WriteSnapshot, work.DropSnapshot:
		return runSnapshot(ctx, order, backend, logger)
	case work.Release:
		return release(ctx, order, backend, logger)
	case work.Prune:
		return prune(ctx, order, backend, logger)
	case work.CheckPresence:
		return (&verify{order: order, backend: backend, logger: logger}).run(ctx, storeverify.Presence)
	case work.CheckContent:
		return (&verify{order: order, backend: backend, logger: logger}).run(ctx, storeverify.Content)
	}
	return work.Report{}, invalidOrder.Errorf("unknown task %q: the manager and its Jobs must run the same image", order.Task)
}

func probe(ctx context.Context, backend backend.Backend) (work.Report, error) {
	s, err := store.OpenOrCreate(ctx, backend)
	if err != nil {
		return work.Report{}, err
	}
	if err := s.Probe(ctx); err != nil {
		return work.Report{}, err
	}
	return work.Report{StoreID: s.ID()}, nil
}

// openKnown opens the store that the last probe found, and no other.
func openKnown(ctx context.Context, backend backend.Backend, id string) (*store.Store, error) {
	s, err := store.Open(ctx, backend)
	if fault.ReasonOf(err) == store.NotAStore || err == nil && s.ID() != id {
		return nil, storeChanged.Errorf("the store at %s was emptied or replaced since it was probed", backend)
	}
	return s, err
}

func publish(err error) *work.Fault {
	reason := fault.ReasonOf(err)
	return &work.Fault{Reason: string(reason), Message: err.Error(), Final: slices.Contains(finalReasons, reason)}
}

// parseImage returns an empty digest if the order gives none.
func parseImage(image work.Image) (imageref.Ref, digest.Digest, error) {
	ref, err := imageref.Parse(image.Reference)
	d := digest.Digest(image.Digest)
	if err == nil && d != "" {
		err = d.Validate()
	}
	if err != nil {
		return imageref.Ref{}, "", invalidReference.Errorf("%w", err)
	}
	return ref, d, nil
}
