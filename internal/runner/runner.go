// Package runner has what every kind of Job needs inside its pod: its order, the store, and registry clients.
package runner

import (
	"context"
	"encoding/json"
	"log"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backends"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/httpx"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// Reasons for which a Job refuses what it was given.
const (
	InvalidOrder     fault.Reason = "InvalidOrder"
	InvalidReference fault.Reason = "InvalidReference"
	invalidTrustedCA fault.Reason = "InvalidTrustedCA"
	storeChanged     fault.Reason = work.StoreChanged
)

// finalReasons are about the image itself, and do not pass with time.
var finalReasons = []fault.Reason{InvalidReference, httpx.ForbiddenAddress, manifest.Unsupported, manifest.TooLarge}

// Func is the code of one kind of Job. An error says that the store itself failed.
type Func func(context.Context, *Session) (work.Report, error)

// WithOrder makes a Func of a function that takes the part of the order that its kind of Job defines.
func WithOrder[T any](run func(context.Context, *Session, T) (work.Report, error)) Func {
	return func(ctx context.Context, session *Session) (work.Report, error) {
		var order T
		if err := json.Unmarshal(session.encodedOrder, &order); err != nil {
			return work.Report{}, InvalidOrder.Errorf("read the order: %w", err)
		}
		return run(ctx, session, order)
	}
}

// Run answers an encoded order with the Func of its kind. If ctx ends early, the report has what was finished by then.
func Run(ctx context.Context, kinds map[string]Func, encodedOrder []byte, logger *log.Logger) work.Report {
	session := &Session{Log: log.New(Unmarked(logger), "", 0), events: logger, encodedOrder: encodedOrder}
	report, err := run(ctx, kinds, session)
	if err != nil && ctx.Err() == nil {
		session.Log.Print(err)
		report.Fault = FaultOf(err)
	}
	return report
}

func run(ctx context.Context, kinds map[string]Func, session *Session) (_ work.Report, err error) {
	if session.Order, err = work.DecodeOrder(session.encodedOrder); err != nil {
		return work.Report{}, InvalidOrder.Errorf("%w", err)
	}
	if session.roots, err = httpx.Roots(session.TrustedCA); err != nil {
		return work.Report{}, invalidTrustedCA.Errorf("%w", err)
	}
	session.cloudTransport = httpx.NewTransport(session.roots, httpx.Timeouts{Answer: cloudTimeout, Stall: cloudTimeout})
	if session.Store == (backend.Location{}) {
		return work.Report{}, InvalidOrder.Errorf("the order names no store")
	}
	if session.Backend, err = backends.Open(session.Store, session.roots); err != nil {
		return work.Report{}, err
	}
	if kinds[session.Kind] == nil {
		return work.Report{}, InvalidOrder.Errorf("unknown task %q: the manager and its Jobs must run the same image", session.Kind)
	}
	return kinds[session.Kind](backend.WithPatience(ctx, backend.Supervised), session)
}

// FaultOf turns an error into its form in a report. It returns nil for nil.
func FaultOf(err error) *work.Fault {
	if err == nil {
		return nil
	}
	reason := fault.ReasonOf(err)
	return &work.Fault{Reason: string(reason), Message: err.Error(), Final: slices.Contains(finalReasons, reason)}
}

// ParseImage checks the reference and the digest of an image of an order. The digest may be empty.
func ParseImage(reference, d string) (imageref.Ref, digest.Digest, error) {
	ref, err := imageref.Parse(reference)
	if err == nil && d != "" {
		err = digest.Digest(d).Validate()
	}
	if err != nil {
		return imageref.Ref{}, "", InvalidReference.Errorf("%w", err)
	}
	return ref, digest.Digest(d), nil
}

// Running converts a digest that a node reported for a tag. otherName is usually empty.
func Running(d digest.Digest, otherName string) transfer.Running {
	reported := transfer.Running{Digest: d}
	reported.OtherName, _ = imageref.Parse(otherName)
	return reported
}
