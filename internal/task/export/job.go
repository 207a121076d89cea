package export

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/source/local"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// An answer names at most this many stored platforms, missing platforms and IDs.
const (
	maxPlatforms        = 32
	maxMissingPlatforms = 16
	maxIDs              = 64
)

// Order is what an export Job is to store.
type Order struct {
	Registries work.Registries `json:"registries,omitzero"`
	// ContentDir, if set, has the node's content directory, which the images are read from in place of registries.
	ContentDir string `json:"contentDir,omitempty"`
	// Platforms are those to keep; all if empty.
	Platforms []string     `json:"platforms,omitempty"`
	Images    []work.Image `json:"images,omitempty"`
	// DeadlineSeconds is how long the Job may go without progress. Zero means no limit.
	DeadlineSeconds int64 `json:"deadlineSeconds,omitempty"`
}

// Result is what an export Job reports.
type Result struct {
	// MovedBytes were downloaded, and SavedBytes did not have to be.
	MovedBytes int64 `json:"movedBytes,omitempty"`
	SavedBytes int64 `json:"savedBytes,omitempty"`
	// Answers are in any order. An image that has none, here or in the log, stays pending.
	Answers []work.Answer `json:"answers,omitempty"`
	// Omitted counts the answers that are only in the log.
	Omitted int `json:"omitted,omitempty"`
}

// Shrink implements work.Shrinker.
func (r *Result) Shrink() bool {
	switch {
	case len(r.Answers) == 0:
		return false
	case len(r.Answers) == 1 && r.Answers[0].Platforms != nil:
		r.Answers[0].Platforms = nil // one answer must always fit, or its image would never finish
	case len(r.Answers) == 1 && r.Answers[0].Missing != nil && len(r.Answers[0].Missing.Platforms) > 0:
		missing := r.Answers[0].Missing
		missing.Platforms = missing.Platforms[:len(missing.Platforms)-1]
		missing.Others++
	default:
		r.Answers = r.Answers[:len(r.Answers)-1]
		r.Omitted++
	}
	return true
}

// exportJob is the state of one run.
type exportJob struct {
	session  *runner.Session
	order    Order
	exporter *transfer.Exporter
	// node is nil unless the order has a ContentDir.
	node    source.Source
	journal *journal

	mutex sync.Mutex
	pause *work.Pause
}

func run(ctx context.Context, session *runner.Session, order Order) (work.Report, error) {
	journal := newJournal(session, order)
	s, err := open(journal.observeWaits(ctx, 0, len(order.Images)), session, order)
	if err != nil {
		return work.Report{}, err
	}
	exporter := &transfer.Exporter{Source: session.SourceClient(order.Registries), Store: s, Holder: session.Holder, Platforms: order.Platforms}
	e := &exportJob{session: session, order: order, exporter: exporter, journal: journal}
	if order.ContentDir != "" {
		e.node = local.NewNode(order.ContentDir)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	done := make(chan struct{})
	go func() {
		defer close(done)
		transfer.EachExport(ctx, order.Images, func(index int, image work.Image) {
			if ctx, started := journal.start(ctx, index); started {
				e.answerFor(ctx, index, image, stop)
			}
		})
	}()
	e.supervise(done, stop)
	result := &Result{Answers: journal.answers(), MovedBytes: exporter.Traffic.Moved(), SavedBytes: exporter.Traffic.Saved()}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return work.Report{StoreID: s.ID(), Pause: e.pause, Result: result}, session.StoreFault()
}

// open keeps the deadline too, since a store may never answer.
func open(ctx context.Context, session *runner.Session, order Order) (*store.Store, error) {
	if order.DeadlineSeconds > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(order.DeadlineSeconds)*time.Second)
		defer cancel()
	}
	return session.Open(ctx)
}

// answerFor exports one image. It calls stop if the store has failed.
func (e *exportJob) answerFor(ctx context.Context, index int, image work.Image, stop func()) {
	exported, err := e.exportImage(ctx, image)
	if store.Cause(err) != nil && ctx.Err() == nil && !e.session.StoreWorks(ctx) {
		stop()
	}
	answer := work.Answer{Index: index}
	if image.Foreign != "" && (err == nil || fault.ReasonOf(err) == distribution.NotFound) {
		exported.SourceError = cmp.Or(e.checkForeign(ctx, image, &answer), exported.SourceError)
	}
	if err == nil {
		e.succeed(answer, exported)
	} else if ctx.Err() == nil { // otherwise the image is not to blame, and stays pending
		answer.Absent = absent(ctx, e.exporter.Store, image)
		e.fail(answer, err)
	}
}

func (e *exportJob) exportImage(ctx context.Context, image work.Image) (transfer.Exported, error) {
	ref, d, err := runner.ParseImage(image.Reference, image.Digest)
	if err != nil {
		return transfer.Exported{}, err
	}
	if e.node != nil {
		return exportFromNode(ctx, e.exporter, e.node, ref, d)
	}
	kept, err := keptDigest(ctx, e.exporter, ref, image)
	if err != nil {
		return transfer.Exported{}, err
	}
	exported, err := runner.WithCredentials(ctx, e.session, e.order.Registries, ref, image.Credentials, func(credentials []distribution.Credential) (transfer.Exported, error) {
		if kept != "" {
			// A digest that neither the store nor the registry has whole is no reason to go without the tag.
			if exported, err := e.exporter.ExportAs(ctx, ref, kept, credentials); fault.ReasonOf(err) != distribution.NotFound {
				return exported, err
			}
		}
		if image.Running {
			return e.exporter.ExportRunning(ctx, ref, runner.Running(d, image.OtherName), credentials)
		}
		return e.exporter.ExportAs(ctx, ref, d, credentials)
	})
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.pause = runner.AddPause(e.pause, ref, image.LoginID, cmp.Or(err, exported.SourceError, exported.AttachmentError))
	return exported, err
}

// checkForeign adds to the answer whether the stored tag covers the digest that a node reported under another repository.
func (e *exportJob) checkForeign(ctx context.Context, image work.Image, answer *work.Answer) error {
	tag, tagErr := imageref.Parse(image.Reference)
	reported, err := imageref.Parse(image.Foreign)
	if err := cmp.Or(tagErr, err); err != nil {
		return err
	}
	answer.Distinct, err = runner.WithCredentials(ctx, e.session, e.order.Registries, tag, image.Credentials, func(credentials []distribution.Credential) (bool, error) {
		return e.exporter.IsDistinct(ctx, tag, reported, credentials)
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

// absent is false when in doubt, so that a hiccup of the store takes no image's Exported away.
func absent(ctx context.Context, s *store.Store, image work.Image) bool {
	ref, err := imageref.Parse(image.Reference)
	if err == nil {
		_, err = s.Find(ctx, ref)
	}
	return store.Lacks(err)
}

func (e *exportJob) succeed(answer work.Answer, exported transfer.Exported) {
	answer.Digest = exported.Digest.String()
	answer.Size = exported.Size
	answer.Platforms = exported.Platforms[:min(len(exported.Platforms), maxPlatforms)]
	answer.Missing = summarise(exported.Missing)
	answer.Public = exported.Public
	if e.order.Images[answer.Index].WantsIDs {
		for _, id := range exported.IDs[:min(len(exported.IDs), maxIDs)] {
			answer.IDs = append(answer.IDs, work.ShortID(id))
		}
	}
	switch {
	case exported.SourceError != nil:
		answer.Fault = runner.FaultOf(cmp.Or(exported.AttachmentError, exported.SourceError)) // a lost signature matters more
		e.session.Log.Printf("kept %s as %s from the store: %v", exported.Reference, exported.Digest, exported.SourceError)
	case exported.AttachmentError != nil:
		answer.Fault = runner.FaultOf(exported.AttachmentError)
		e.session.Log.Printf("exported %s as %s: %v", exported.Reference, exported.Digest, exported.AttachmentError)
	default:
		e.session.Log.Printf("exported %s as %s", exported.Reference, exported.Digest)
	}
	for _, child := range exported.Missing {
		e.session.Log.Printf("%s is stored without %s: %v", exported.Reference, child, child.Cause)
	}
	e.journal.answer(answer)
}

// summarise returns nil if no child is missing.
func summarise(children []manifest.MissingChild) *work.Missing {
	if len(children) == 0 {
		return nil
	}
	missing := &work.Missing{}
	for _, child := range children {
		switch platform := manifest.PlatformName(child.Platform); {
		case child.Attestation():
			missing.Attestations++
		case platform == "" || slices.Contains(missing.Platforms, platform) || len(missing.Platforms) == maxMissingPlatforms:
			missing.Others++
		default:
			missing.Platforms = append(missing.Platforms, platform)
		}
	}
	return missing
}

func (e *exportJob) fail(answer work.Answer, err error) {
	e.session.Log.Printf("failed %q: %v", e.order.Images[answer.Index].Reference, err)
	answer.Fault = runner.FaultOf(err)
	e.journal.answer(answer)
}
