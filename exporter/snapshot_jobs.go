package exporter

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

func needsJob(export *v1alpha1.ClusterImageExport) bool {
	return export.Status.Snapshot != nil && (export.Status.CompletionTime == nil || export.DeletionTimestamp != nil)
}

// stepOf names the export's next Job, where an export Job names its images. An answer counts only for its own step.
func stepOf(export *v1alpha1.ClusterImageExport) []string {
	snapshot := export.Status.Snapshot
	return []string{export.Name, string(export.UID), strconv.Itoa(int(snapshot.PartsWritten)), strconv.Itoa(int(snapshot.Attempts))}
}

// continueSnapshots runs at most one Job for each export, so that a removal never overlaps a write.
func (p *pass) continueSnapshots(ctx context.Context) error {
	exports, err := p.exportsTo(ctx, p.store.Name)
	for _, cached := range exports {
		busy := slices.ContainsFunc(p.active, func(r *run) bool { return slices.Contains(r.images(), string(cached.UID)) })
		if busy || cached.DeletionTimestamp != nil && p.runsTask(work.Prune) || !needsJob(cached) || !p.store.Ready() || p.freeSlots() <= 0 {
			continue
		}
		export := &v1alpha1.ClusterImageExport{}
		if err = p.live.Get(ctx, client.ObjectKeyFromObject(cached), export); err == nil && export.UID == cached.UID && needsJob(export) {
			err = p.continueSnapshot(ctx, export)
		}
		if err = kube.IgnoreStale(err); err != nil {
			break
		}
	}
	return err
}

func (p *pass) continueSnapshot(ctx context.Context, export *v1alpha1.ClusterImageExport) error {
	status := export.Status.Snapshot
	if status.NextAttemptAt != nil && !p.due(status.NextAttemptAt.Time) {
		return nil
	}
	snapshot := &work.Snapshot{Name: export.Name, Holder: status.Holder, Time: export.Status.StartTime.Unix(), Desired: int(export.Status.Desired)}
	if archives := export.Spec.Archives; archives != nil {
		snapshot.Archives = strings.TrimPrefix(path.Join(archives.BasePath, export.Name), "/")
	}
	if export.DeletionTimestamp != nil {
		owed, err := p.mayDrop(ctx, export)
		if owed {
			p.launch(ctx, newJobName(work.DropSnapshot), work.Order{Task: work.DropSnapshot, Snapshot: snapshot}, stepOf(export))
		}
		return err
	}
	before := export.DeepCopy()
	parts, err := p.partsOf(ctx, export)
	if err != nil || parts == nil || status.StoreID != p.store.Status.ID {
		return cmp.Or(err, p.saveExport(ctx, before, export))
	}
	snapshot.Part, snapshot.Parts = int(status.PartsWritten), len(parts)
	p.launch(ctx, newJobName(work.WriteSnapshot), work.Order{Task: work.WriteSnapshot, Snapshot: snapshot, Images: parts[snapshot.Part]}, stepOf(export))
	return nil
}

// partsOf abandons an export whose list is gone, and then returns none.
func (p *pass) partsOf(ctx context.Context, export *v1alpha1.ClusterImageExport) ([][]work.Image, error) {
	var list settled
	if err := p.readList(ctx, export, listSettled, &list); err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	if parts := list.parts(); int(export.Status.Snapshot.PartsWritten) < len(parts) {
		return parts, nil
	}
	abandon(export, "ListLost", fmt.Sprintf("Secret %s, with the list of images, was deleted. Create another export.", p.listName(export, listSettled)))
	return nil, nil
}

func (p *pass) answerSnapshot(ctx context.Context, r *run, end *ending) error {
	if len(r.images()) == 0 || !p.current(r) {
		return nil
	}
	return client.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		export := &v1alpha1.ClusterImageExport{}
		err := p.live.Get(ctx, client.ObjectKey{Name: r.images()[0]}, export)
		if err != nil || !needsJob(export) || !slices.Equal(stepOf(export), r.images()) {
			return err
		}
		before := export.DeepCopy()
		switch {
		case end.report == nil || end.report.StoreID == "":
			p.countFailure(export, r, end)
		case r.task() == work.DropSnapshot:
			return p.answerDrop(ctx, export)
		case export.Status.CompletionTime == nil:
			err = p.countPart(ctx, export, end)
		}
		if err != nil {
			return err
		}
		return p.saveExport(ctx, before, export)
	}))
}

func (p *pass) answerDrop(ctx context.Context, export *v1alpha1.ClusterImageExport) error {
	p.store.Status.PruneOwed = true
	if err := p.save(ctx); err != nil {
		return err
	}
	return kube.RemoveFinalizer(ctx, p.client, export)
}

// countFailure puts off the next Job, unless the cluster or the store was to blame.
func (p *pass) countFailure(export *v1alpha1.ClusterImageExport, r *run, end *ending) {
	failure := r.failure(end)
	if failure == nil || end.disrupted {
		return
	}
	status, message := export.Status.Snapshot, fmt.Sprintf("Job %s failed, and will be tried again: %s", r.job.Name, kube.Sentence(failure.Message))
	status.Attempts++
	status.NextAttemptAt = &metav1.Time{Time: p.now.Add(imagestate.RetryDelay(status.Attempts))}
	if export.DeletionTimestamp != nil {
		message += wayOut
	}
	kube.SetReady(&export.Status.Conditions, export.Generation, metav1.ConditionFalse, failure.Reason, message)
}

func (p *pass) countPart(ctx context.Context, export *v1alpha1.ClusterImageExport, end *ending) error {
	parts, err := p.partsOf(ctx, export)
	if parts == nil {
		return err
	}
	status, snapshot := &export.Status, export.Status.Snapshot
	for index, image := range parts[snapshot.PartsWritten] {
		if end.report.VerdictOn(index) != work.Sound {
			answer, _ := end.answerOn(index)
			fault := cmp.Or(answer.Fault, &work.Fault{Reason: "StoreDamaged", Message: "The store does not have the image whole"})
			status.Succeeded, status.Failed = status.Succeeded-1, status.Failed+1
			status.FailedImages = addFailure(status.FailedImages, image.Reference, image.Digest, *fault)
		}
	}
	snapshot.Attempts, snapshot.NextAttemptAt = 0, nil
	if snapshot.PartsWritten++; int(snapshot.PartsWritten) == len(parts) {
		complete(export)
	}
	return nil
}
