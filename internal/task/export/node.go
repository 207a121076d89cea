package export

import (
	"context"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/queue"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// nodePatience is how long a Job may be kept from its node before another node gets the slot.
const nodePatience = 45 * time.Second

// withRoomOnNodes drops the items that need a Job on a node, except for one Job's worth. It drops those too once such Jobs
// have half the slots, because they may never start, and that takes a while to find out.
func withRoomOnNodes(s *task.Store, due []queue.Item) []queue.Item {
	onNodes := slices.DeleteFunc(s.ActiveOf(kind), func(job *jobs.Job) bool { return job.Node() == "" })
	first := slices.IndexFunc(due, func(it queue.Item) bool { return it.Node != "" })
	if first < 0 {
		return due
	}
	next, room := due[first], len(onNodes) < max(int(s.Spec.MaxConcurrentJobs)/2, 1)
	return slices.DeleteFunc(due, func(it queue.Item) bool {
		return it.Node != "" && (!room || it.Image != next.Image && !it.SharesJobWith(next))
	})
}

// abandonNodes fails the images of the Jobs that cannot start on their nodes, and returns those Jobs.
func abandonNodes(ctx context.Context, s *task.Store, m meters) (stop []task.Stop, _ error) {
	for _, job := range s.ActiveOf(kind) {
		if job.Node() == "" || job.Obstacle == nil ||
			job.Obstacle.Reason != jobs.ReasonPodSecurity && !s.DueOrRequeue(job.Object.CreationTimestamp.Add(nodePatience)) {
			continue
		}
		err := task.EachSubject(ctx, job, func(ctx context.Context, _ int, subject jobs.Subject) error {
			_, err := takeBack(ctx, s, m, subject.Name, job.Name(), nil, func(image *v1alpha1.ClusterImage) {
				imagestate.Failed(image, *job.Obstacle, s.Status.ID, s.Now)
			})
			return err
		})
		if err != nil {
			return nil, err
		}
		stop = append(stop, task.Stop{Job: job, Why: "it cannot start on node " + job.Node()})
	}
	return stop, nil
}

// exportFromNode runs inside a Job. It stores under ref the image that the node knows by a digest.
func exportFromNode(ctx context.Context, exporter *transfer.Exporter, node source.Source, ref imageref.Ref, d digest.Digest) (transfer.Exported, error) {
	content, err := node.Resolve(ctx, ref.At(d))
	if err != nil {
		return transfer.Exported{}, ifLacking(err, work.NotOnNode)
	}
	exported, err := exporter.Import(ctx, ref, content)
	return exported, ifLacking(err, work.LayersDiscarded)
}

func ifLacking(err error, reason fault.Reason) error {
	if fault.ReasonOf(err) == distribution.NotFound {
		return reason.Errorf("%w", err)
	}
	return err
}
