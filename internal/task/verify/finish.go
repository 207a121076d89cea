package verify

import (
	"cmp"
	"context"
	"slices"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

// Finish records what a Job found, first on its images and then in the round.
func (Task) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	round := s.Status.Verify.Current
	if round == nil || round.Job != outcome.Name() || s.Replaced {
		return nil // it has been counted, or it read a store that has been replaced
	}
	if outcome.Kind() == snapshotCheck.Name {
		return finishSnapshots(ctx, s, outcome)
	}
	findings := jobs.ResultOf[work.Findings](outcome)
	err := task.EachSubject(ctx, outcome.Job, func(ctx context.Context, index int, subject jobs.Subject) error {
		verdict := findings.VerdictOn(index)
		if verdict != work.Damaged && (verdict != work.Sound || outcome.Kind() != hashing.Name) {
			return nil // an image that was only found present costs no write
		}
		return s.Cluster.UpdateImage(ctx, subject.Name, func(image *v1alpha1.ClusterImage) error {
			switch {
			case !s.Has(image) || image.Status.Digest != subject.Version:
			case verdict == work.Damaged:
				imagestate.Damaged(image, faultOn(outcome, findings, index).Message, s.Now)
			default:
				imagestate.Verified(image, s.ImageStore, s.Now)
			}
			return nil
		})
	})
	if err == nil {
		countPage(round, outcome, findings)
	}
	return err
}

// countPage moves the round on. A page that was cut short is done again, unless that would only end the same way.
func countPage(round *v1alpha1.VerifyProgress, outcome *jobs.Outcome, findings *work.Findings) {
	subjects := outcome.Subjects()
	found := map[work.Verdict]int32{}
	for index := range subjects {
		found[findings.VerdictOn(index)]++
	}
	// Images that were hashed drop out of their page, so it gets smaller.
	hashedSome := round.Hashing && found[work.Sound] > 0
	if hashedSome {
		round.Hashed += found[work.Sound]
		round.HashedBytes += findings.Verification.HashedBytes
	}
	again := found[work.NotReached] > 0 && (outcome.Interrupted() || hashedSome)
	for index, subject := range subjects {
		if verdict := findings.VerdictOn(index); verdict == work.Damaged {
			addFinding(round, &round.Damaged, subject.Name, faultOn(outcome, findings, index))
		} else if verdict != work.Sound && !again {
			addFinding(round, &round.Unchecked, subject.Name, faultOn(outcome, findings, index))
		}
	}
	if !again {
		round.Done = round.JobEnd
		if !round.Hashing {
			round.Present += found[work.Sound]
		}
	}
	round.Job = ""
	round.JobEnd = ""
}

// addFinding counts an image, unless the round's first phase has found the same.
func addFinding(round *v1alpha1.VerifyProgress, count *int32, name string, fault work.Fault) {
	if slices.ContainsFunc(round.Findings, func(f v1alpha1.Finding) bool { return f.Name == name && f.Reason == fault.Reason }) {
		return
	}
	*count++
	if len(round.Findings) < v1alpha1.MaxFindings {
		round.Findings = append(round.Findings, v1alpha1.Finding{Name: name, Reason: fault.Reason, Message: fault.Message})
	}
}

// faultOn says why an image is not known to be sound.
func faultOn(outcome *jobs.Outcome, findings *work.Findings, index int) work.Fault {
	if fault := cmp.Or(findings.FaultOn(index), outcome.NoReport); fault != nil {
		return *fault
	}
	switch findings.VerdictOn(index) {
	case work.NotReached:
		return work.Fault{Reason: "NotReached", Message: "the Job was stopped before it got this far; raise spec.job.activeDeadlineSeconds"}
	case work.Damaged:
		return work.Fault{Reason: "StoreDamaged", Message: "parts of it are missing or wrong, which imagevault verify names"}
	}
	return work.Fault{Reason: "StoreFailed", Message: "parts of it cannot be read, which imagevault verify names"}
}
