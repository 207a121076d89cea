package exporter

import (
	"context"
	"slices"
	"strings"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/work"
)

// answerVerification takes in what a verifying Job found, first for its images and then for the round.
func (p *pass) answerVerification(ctx context.Context, r *run, end *ending) error {
	round := p.store.Status.Verify.Current
	if round == nil || round.Job != r.job.Name {
		return nil // it has been counted, or its store is gone
	}
	err := eachImage(ctx, r, func(ctx context.Context, index int, subject string) error {
		return p.applyVerdict(ctx, subject, r.task(), end, index)
	})
	if err == nil {
		tally(round, r, end)
	}
	return err
}

// applyVerdict writes nothing for an image that was only found present.
func (p *pass) applyVerdict(ctx context.Context, subject string, task work.Task, end *ending, index int) error {
	verdict := end.report.VerdictOn(index)
	if verdict != work.Damaged && (verdict != work.Sound || task != work.CheckContent) {
		return nil
	}
	name, digest, _ := strings.Cut(subject, "@")
	return p.changeImage(ctx, name, func(image *v1alpha1.ClusterImage) {
		switch {
		case !p.holds(image) || image.Status.Digest != digest:
		case verdict == work.Damaged:
			imagestate.Damaged(image, faultOn(end, index).Message, p.now)
		default:
			imagestate.Verified(image, p.now)
		}
	})
}

// tally counts a page and moves the round on. A page that was cut short is done again, unless that
// would only end the same way.
func tally(round *v1alpha1.VerifyProgress, r *run, end *ending) {
	found := map[work.Verdict]int32{}
	for index := range r.images() {
		found[end.report.VerdictOn(index)]++
	}
	// Images that were hashed drop out of their page, so it gets smaller.
	hashedSome := round.Hashing && found[work.Sound] > 0
	if hashedSome {
		round.Hashed += found[work.Sound]
		round.HashedBytes += end.report.Verification.HashedBytes
	}
	again := found[work.NotReached] > 0 && (end.blameless() || hashedSome)
	for index, subject := range r.images() {
		name, _, _ := strings.Cut(subject, "@")
		if verdict := end.report.VerdictOn(index); verdict == work.Damaged {
			note(round, &round.Damaged, name, faultOn(end, index))
		} else if verdict != work.Sound && !again {
			note(round, &round.Unchecked, name, faultOn(end, index))
		}
	}
	if !again {
		round.Done = round.JobEnd
		if !round.Hashing {
			round.Present += found[work.Sound]
		}
	}
	round.Job, round.JobEnd = "", ""
}

// note counts an image, unless the round's first part has found the same.
func note(round *v1alpha1.VerifyProgress, count *int32, name string, fault work.Fault) {
	if slices.ContainsFunc(round.Findings, func(f v1alpha1.Finding) bool { return f.Name == name && f.Reason == fault.Reason }) {
		return
	}
	*count++
	if len(round.Findings) < v1alpha1.MaxFindings {
		round.Findings = append(round.Findings, v1alpha1.Finding{Name: name, Reason: fault.Reason, Message: fault.Message})
	}
}

// faultOn says why an image is not known to be sound.
func faultOn(end *ending, index int) work.Fault {
	if answer, ok := end.answerOn(index); ok && answer.Fault != nil {
		return *answer.Fault
	}
	switch verdict := end.report.VerdictOn(index); {
	case end.death != nil:
		return *end.death
	case verdict == work.NotReached:
		return work.Fault{Reason: "NotReached", Message: "the Job was stopped before it got this far; raise spec.job.activeDeadlineSeconds"}
	case verdict == work.Damaged:
		return work.Fault{Reason: "StoreDamaged", Message: "parts of it are missing or wrong, which imagevault verify names"}
	}
	return work.Fault{Reason: "StoreFailed", Message: "parts of it cannot be read, which imagevault verify names"}
}
