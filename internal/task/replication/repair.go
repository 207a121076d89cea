package replication

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/task"
)

// maxRepairImages keeps an order within its limit.
const maxRepairImages = 500

var repairKind = task.Kind{Name: "repair", Run: runner.WithOrder(runRepair)}

// Repair is the task.Task that copies back from a store's replicas what no registry could repair. It marks nothing as
// sound: an export or a round of verification does, once it has found the image whole.
type Repair struct{}

// Kinds implements task.Task.
func (Repair) Kinds() []task.Kind { return []task.Kind{repairKind} }

// Plan tries the replicas in turn until one has all that is damaged, and then again at intervals.
func (Repair) Plan(ctx context.Context, s *task.Store, slots task.Slots) (plan task.Plan, _ error) {
	active := s.ActiveOf(repairKind)
	if len(s.ActiveWith(task.ReleasesImages, task.ReleasesSnapshot)) > 0 {
		for _, job := range active {
			plan.Stop = append(plan.Stop, task.Stop{Job: job, Why: "it could bring back what another Job releases"})
		}
		return plan, nil
	}
	replicas, err := replicasOf(ctx, s)
	if err != nil || len(replicas) == 0 || len(active) > 0 || slots.Spare() <= 0 {
		return plan, err
	}
	order, damage, err := findDamage(ctx, s)
	if err != nil || damage == "" {
		return plan, err
	}
	next := 0
	if last := s.Status.Repair; last != nil && last.Damage == damage {
		next = slices.IndexFunc(replicas, func(replica *jobs.Peer) bool { return replica.Name > last.Replica })
		if last.Succeeded || next < 0 && !s.DueOrRequeue(last.FinishedAt.Add(interval)) {
			return plan, nil
		}
	}
	from := replicas[max(next, 0)]
	job := repairKind.NewJob(order, jobs.Subject{Name: from.Name, Version: damage})
	job.From = from
	return task.PlanOf(job), nil
}

// replicasOf returns the replicas that a Job may be able to read, sorted by name.
func replicasOf(ctx context.Context, s *task.Store) (replicas []*jobs.Peer, _ error) {
	stores, err := listStores(ctx, s.Cluster)
	if err != nil {
		return nil, err
	}
	for i := range stores {
		other := &stores[i]
		if other.Spec.ReplicaOf != s.Name || other.Status.ID == "" || sameStore(s.ImageStore, other) {
			continue
		}
		if replica, err := s.Cluster.Peer(ctx, other); err != nil {
			return nil, err
		} else if replica.Access.Fault == nil {
			replicas = append(replicas, replica)
		}
	}
	slices.SortFunc(replicas, func(a, b *jobs.Peer) int { return cmp.Compare(a.Name, b.Name) })
	return replicas, nil
}

// beyondRegistry reports whether the store once had the image, and an export has failed to bring it back. The image
// may be damaged, or gone because the store was emptied.
func beyondRegistry(image *v1alpha1.ClusterImage) bool {
	return image.Status.Digest != "" && image.Status.Phase == v1alpha1.PhaseFailed && !imagestate.Expired(image)
}

// findDamage returns what to repair, and a hash that changes when other damage is found. That is empty if there is none.
func findDamage(ctx context.Context, s *task.Store) (order RepairOrder, hash string, _ error) {
	images, err := s.Images(ctx, task.AllImages)
	if err != nil {
		return order, "", err
	}
	var found []string
	for i := range images {
		if image := &images[i]; beyondRegistry(image) {
			order.Images = append(order.Images, RepairImage{Reference: image.Spec.Image, Digest: image.Status.Digest})
			found = append(found, image.Name+kube.Ready(image.Status.Conditions).LastTransitionTime.UTC().Format(time.RFC3339))
		}
	}
	// At random, so that images which no replica has cannot crowd out the others for good.
	rand.Shuffle(len(order.Images), func(i, j int) { order.Images[i], order.Images[j] = order.Images[j], order.Images[i] })
	order.Images = order.Images[:min(len(order.Images), maxRepairImages)]

	exports, err := exportsTo(ctx, s.Cluster, s.Name)
	round := cmp.Or(s.Status.Verify.Last, &v1alpha1.VerifyRound{})
	for i := range exports {
		export := &exports[i]
		damaged := func(f v1alpha1.Finding) bool {
			return f.Name == export.Name && f.Reason == v1alpha1.ReasonSnapshotDamaged
		}
		if export.DeletionTimestamp == nil && slices.ContainsFunc(round.Findings, damaged) {
			order.Snapshots = append(order.Snapshots, export.Status.Snapshot.Holder)
			found = append(found, export.Name+round.StartedAt.UTC().Format(time.RFC3339))
		}
	}
	if err != nil || len(found) == 0 {
		return order, "", err
	}
	slices.Sort(found)
	return order, kube.Hash(found...), nil
}

// Finish has the damaged images exported again, which finds those that are whole now.
func (Repair) Finish(ctx context.Context, s *task.Store, outcome *jobs.Outcome) error {
	if outcome.Interrupted() || len(outcome.Subjects()) == 0 {
		return nil
	}
	subject, result := outcome.Subjects()[0], jobs.ResultOf[RepairResult](outcome)
	failure := outcome.Failure()
	s.Status.Repair = &v1alpha1.RepairStatus{
		Replica: subject.Name, Damage: subject.Version, Succeeded: failure == nil && result.Repaired > 0, FinishedAt: metav1.NewTime(s.Now),
	}
	s.AfterSave = append(s.AfterSave, func(ctx context.Context) error {
		if failure != nil {
			s.Cluster.Announce(ctx, s.ImageStore, corev1.EventTypeWarning, imagestate.ReasonRepairFailed,
				fmt.Sprintf("Cannot repair all damage from ImageStore %s: %s", subject.Name, kube.Sentence(failure.Message)))
		} else if result.Repaired > 0 {
			s.Cluster.Announce(ctx, s.ImageStore, corev1.EventTypeNormal, "Repaired", fmt.Sprintf("What was damaged has been copied back from ImageStore %s.", subject.Name))
		}
		return nil
	})
	if result.Repaired == 0 {
		return nil
	}
	return retryWhere(ctx, s, beyondRegistry)
}
