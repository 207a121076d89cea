package verify

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// snapshotCursor starts the cursors of the last phase. It sorts after the name of every ClusterImage.
	snapshotCursor = "~"

	// These keep an order within its limit. An image beyond maxCovered is merely checked twice.
	maxCovered       = 20_000
	maxSnapshotBytes = work.MaxOrderBytes / 2
)

// planSnapshots gives the next page of the round's last phase to a Job, or ends the round.
func planSnapshots(ctx context.Context, s *task.Store, images []v1alpha1.ClusterImage) (task.Plan, error) {
	status := &s.Status.Verify
	round := status.Current
	finished, err := finishedSnapshots(ctx, s)
	if err != nil {
		return task.Plan{}, err
	}
	isReplica := s.Spec.ReplicaOf != ""
	if len(finished) == 0 && !isReplica {
		status.SnapshotHashFrom = ""
		endRound(s)
		return task.Plan{}, nil
	}
	budget := hashBudget(s.ImageStore)
	order := SnapshotOrder{Snapshots: finished, Everything: isReplica, HashFrom: status.SnapshotHashFrom, Hash: budget > 0, Budget: budget - round.HashedBytes}
	if after, found := strings.CutPrefix(round.Done, snapshotCursor); found {
		order.After = after
	}
	round.Done = snapshotCursor + order.After
	size := 0
	for i, snapshot := range finished {
		if size += len(snapshot.Name) + len(snapshot.Holder) + len(`{"name":"","holder":""},`); size > maxSnapshotBytes {
			order.Snapshots = finished[:i]
			addFinding(round, &round.Unchecked, snapshot.Name, work.Fault{
				Reason: "TooManySnapshots", Message: "this snapshot and all older ones are not checked; delete some, or run imagevault verify",
			})
			break
		}
	}
	for i := range images {
		if ref, err := imageref.Parse(images[i].Spec.Image); err == nil && s.Has(&images[i]) && len(order.Covered) < maxCovered {
			order.Covered = append(order.Covered, keyOf(ref.At(digest.Digest(images[i].Status.Digest))))
		}
	}
	job := snapshotCheck.NewJob(order)
	round.Job = job.Name
	return task.PlanOf(job), nil
}

// finishedSnapshots returns the snapshots that the store should have whole, newest first.
func finishedSnapshots(ctx context.Context, s *task.Store) (finished []Snapshot, _ error) {
	var list v1alpha1.ClusterImageExportList
	if err := s.Cluster.Client.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	exports := slices.DeleteFunc(list.Items, func(export v1alpha1.ClusterImageExport) bool {
		status := export.Status
		return export.Spec.Store != s.Name || export.DeletionTimestamp != nil || status.CompletionTime == nil || status.Succeeded == 0 ||
			status.Snapshot == nil || status.Snapshot.StoreID != s.Status.ID
	})
	slices.SortFunc(exports, func(a, b v1alpha1.ClusterImageExport) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, export := range exports {
		finished = append(finished, Snapshot{Name: export.Name, Holder: export.Status.Snapshot.Holder})
	}
	return finished, nil
}

// finishSnapshots counts a page. It is done again if it was interrupted, or found fault with a snapshot that has been
// deleted meanwhile.
func finishSnapshots(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	finished, err := finishedSnapshots(ctx, s)
	if err != nil {
		return err
	}
	round := s.Status.Verify.Current
	round.Job = ""
	result := jobs.ResultOf[SnapshotResult](outcome)
	isDeleted := func(finding v1alpha1.Finding) bool {
		return !slices.ContainsFunc(finished, func(snapshot Snapshot) bool { return snapshot.Name == finding.Name })
	}
	outdated := s.Spec.ReplicaOf == "" && (len(finished) == 0 || result.Complete && slices.ContainsFunc(result.Findings, isDeleted))
	switch {
	case outdated, !result.Complete && outcome.Interrupted():
		return nil
	case !result.Complete:
		name := s.Name
		if len(finished) > 0 {
			name = finished[0].Name
		}
		addFinding(round, &round.Unchecked, name, faultOn(outcome, &work.Findings{}, 0))
		endRound(s)
		return nil
	}
	round.Present += result.Present
	round.Hashed += result.Hashed
	round.HashedBytes += result.HashedBytes
	round.Damaged += result.Damaged
	round.Unchecked += result.Unchecked
	round.Findings = append(round.Findings, result.Findings[:min(len(result.Findings), max(v1alpha1.MaxFindings-len(round.Findings), 0))]...)
	round.Done = snapshotCursor + result.End
	s.Status.Verify.SnapshotHashFrom = result.HashFrom
	if result.End == "" {
		endRound(s)
	}
	return nil
}
