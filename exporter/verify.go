package exporter

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const reasonSound = "Sound"

// scheduleRound begins a round of verification when one is due or asked for.
func (p *pass) scheduleRound() {
	status := &p.store.Status.Verify
	if !p.store.Ready() {
		return
	}
	if status.IdleSince == nil {
		status.IdleSince = &metav1.Time{Time: p.now}
	}
	if status.Current != nil || p.store.Spec.Suspend {
		return
	}
	request, wait := p.store.Annotations[v1alpha1.AnnotationVerifyRequestedAt], time.Duration(0)
	if request != "" && request != status.HandledRequest {
		wait = time.Second // times are saved in seconds, and must tell this round's work from the last one's
	} else if interval := p.store.Spec.Verify.Interval; interval != nil {
		wait = interval.Duration
	}
	if wait > 0 && p.due(status.IdleSince.Add(wait)) {
		status.HandledRequest = request
		status.Current = &v1alpha1.VerifyProgress{VerifyRound: v1alpha1.VerifyRound{StartedAt: metav1.NewTime(p.now).Rfc3339Copy()}, Hashing: true}
	}
}

// continueRound gives the round's next page to a Job. It hashes first, so that the check of presence
// meets the marks of shared blobs.
func (p *pass) continueRound(ctx context.Context) error {
	round := p.store.Status.Verify.Current
	if round == nil || !p.mayStartChore(work.CheckContent, work.CheckPresence) {
		return nil
	}
	images, err := p.images(ctx, indexStore, p.store.Name)
	if err != nil {
		return err
	}
	page, task := p.nextPage(images), work.CheckContent
	if len(page) == 0 && round.Hashing {
		round.Hashing, round.Done = false, ""
		page = p.nextPage(images)
	}
	if len(page) == 0 {
		p.endRound()
		return nil
	}
	if !round.Hashing {
		task = work.CheckPresence
	}
	order, subjects := work.Order{Task: task}, make([]string, len(page))
	for i, image := range page {
		order.Images = append(order.Images, work.Image{Reference: image.Spec.Image, Digest: image.Status.Digest})
		subjects[i] = image.Name + "@" + image.Status.Digest
	}
	job := newJobName(task)
	round.Job, round.JobEnd = job, page[len(page)-1].place
	// Saved first, so that any manager knows the Job's answer for this page's.
	if err := p.save(ctx); err != nil {
		return err
	}
	p.launch(ctx, job, order, subjects)
	return nil
}

func (p *pass) endRound() {
	status := &p.store.Status.Verify
	last, now := status.Current.VerifyRound, &metav1.Time{Time: p.now}
	last.FinishedAt = now
	status.Current, status.Last, status.IdleSince = nil, &last, now
	summary := fmt.Sprintf("The round that ended at %s found %d images present, %d damaged and %d unreadable; it hashed %d (%s).",
		p.now.UTC().Format(time.RFC3339), last.Present, last.Damaged, last.Unchecked, last.Hashed, humanize.IBytes(uint64(max(last.HashedBytes, 0))))
	switch {
	case last.Damaged > 0:
		p.setCondition(v1alpha1.ConditionVerified, metav1.ConditionFalse, "DamageFound", summary+" Damaged images are exported again; status.verify.last.findings names them.")
	case last.Unchecked > 0:
		p.setCondition(v1alpha1.ConditionVerified, metav1.ConditionUnknown, "Incomplete", summary+" See status.verify.last.findings.")
	default:
		p.setCondition(v1alpha1.ConditionVerified, metav1.ConditionTrue, reasonSound, summary)
	}
}

// forgetRounds withdraws what was found in a store that has been replaced.
func (p *pass) forgetRounds() {
	status := &p.store.Status.Verify
	if status.Current != nil || status.Last != nil {
		status.Current, status.Last, status.IdleSince = nil, nil, nil
		p.setCondition(v1alpha1.ConditionVerified, metav1.ConditionUnknown, work.StoreChanged, "This is another or an emptied store, which no round has verified yet.")
	}
}

// announceRound emits an event for a result that has just been saved.
func (p *pass) announceRound() {
	was := meta.FindStatusCondition(p.saved.Status.Conditions, v1alpha1.ConditionVerified)
	switch is := meta.FindStatusCondition(p.store.Status.Conditions, v1alpha1.ConditionVerified); {
	case is == nil || was != nil && was.Message == is.Message:
	case is.Reason == reasonSound:
		kube.Event(p.events, p.store, corev1.EventTypeNormal, is.Reason, is.Message)
	default:
		kube.Event(p.events, p.store, corev1.EventTypeWarning, is.Reason, is.Message)
	}
}
