package runner

import (
	"bytes"
	"context"
	"io"
	"log"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/archive"
	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// parallelSnapshotImages also bounds memory, as each archive has one part in it.
const parallelSnapshotImages = 4

// snapshotJob is one run of a task that writes or removes a snapshot.
type snapshotJob struct {
	order    work.Order
	store    *store.Store
	snapshot snapshots.Snapshot
	logger   *log.Logger
}

func runSnapshot(ctx context.Context, order work.Order, backend backend.Backend, logger *log.Logger) (report work.Report, err error) {
	wanted := order.Snapshot
	if wanted == nil || wanted.Holder == "" {
		return work.Report{}, invalidOrder.Errorf("the order names no snapshot")
	}
	s, err := openKnown(ctx, backend, order.StoreID)
	if err != nil {
		return work.Report{}, err
	}
	job := snapshotJob{order, s, snapshots.Snapshot{
		Name: wanted.Name, Holder: wanted.Holder, Time: time.Unix(wanted.Time, 0).UTC(), Parts: wanted.Parts, Archives: wanted.Archives,
	}, logger}
	if order.Task == work.DropSnapshot {
		err = snapshots.Drop(ctx, s, job.snapshot)
	} else {
		report, err = job.write(ctx)
	}
	if err == nil {
		report.StoreID = s.ID()
		return report, nil
	}
	if health := (&health{backend: backend, id: s.ID()}); ctx.Err() != nil || !health.check(ctx) {
		return work.Report{}, health.fault
	}
	logger.Print(err)
	return work.Report{Failure: publish(err)}, nil
}

// write goes on past an image that the store lacks. Any other failure may pass, and so fails the whole part.
func (j snapshotJob) write(ctx context.Context) (work.Report, error) {
	images, lacks := make([]snapshots.Image, len(j.order.Images)), make([]error, len(j.order.Images))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelSnapshotImages)
	for i, image := range j.order.Images {
		group.Go(func() (err error) {
			if images[i], err = j.add(groupCtx, image); store.Lacks(err) {
				lacks[i], err = err, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return work.Report{}, err
	}
	var part []snapshots.Image
	var answers []work.Answer
	verdicts := bytes.Repeat([]byte{byte(work.Sound)}, len(images))
	for i, image := range images {
		if lacks[i] == nil {
			part = append(part, image)
			continue
		}
		j.logger.Printf("left out %s: %v", image.Reference, lacks[i])
		verdicts[i], answers = byte(work.Damaged), append(answers, work.Answer{Index: i, Fault: publish(store.Damaged.Errorf("%w", lacks[i]))})
	}
	return work.Report{Verification: &work.Verification{Verdicts: string(verdicts)}, Answers: answers}, j.putPart(ctx, part)
}

func (j snapshotJob) putPart(ctx context.Context, part []snapshots.Image) error {
	wanted := j.order.Snapshot
	if err := snapshots.PutPart(ctx, j.store, j.snapshot, wanted.Part, part); err != nil || wanted.Part < wanted.Parts-1 {
		return err
	}
	return snapshots.Finish(ctx, j.store, j.snapshot, wanted.Desired)
}

func (j snapshotJob) add(ctx context.Context, image work.Image) (snapshots.Image, error) {
	ref, d, err := parseImage(image)
	if err != nil || d == "" {
		return snapshots.Image{}, invalidOrder.Errorf("the order has %q without a valid reference and digest", image.Reference)
	}
	added := snapshots.Image{Reference: ref, Digest: d, Namespaces: image.Namespaces}
	held, err := j.hold(ctx, ref.At(d)) // by digest, so that no tag moves
	if err == nil && image.Running {
		held, err = j.bindTag(ctx, &added, held, running(image))
	}
	if err != nil || j.snapshot.Archives == "" {
		return added, err
	}
	tar, err := archive.New([]archive.Image{{Ref: added.Reference, Graph: held.Graph}}, "linux/"+runtime.GOARCH)
	if err != nil {
		return added, err
	}
	added.Archive, err = snapshots.PutArchive(ctx, j.store, j.snapshot, added, tar.Size(), func(w io.Writer) error { return tar.Write(ctx, w, j.store) })
	return added, err
}

// bindTag keeps a digest that a node reported from becoming the tag's, unless the tag had it. It
// returns the image that the entry then names.
func (j snapshotJob) bindTag(ctx context.Context, entry *snapshots.Image, ran store.Image, reported transfer.Running) (store.Image, error) {
	meant, err := transfer.MeaningOf(ctx, j.store, entry.Reference, reported, j.order.Holder)
	switch {
	case err != nil || meant == reported.Digest:
		return ran, err
	case meant == "":
		entry.Reference = entry.Reference.At(reported.Digest)
		return ran, nil
	}
	entry.Digest = meant
	entry.Running = reported.Digest
	return j.hold(ctx, entry.Reference.At(meant))
}

func (j snapshotJob) hold(ctx context.Context, ref imageref.Ref) (image store.Image, err error) {
	err = j.store.Write(ctx, func(w *store.Writer) error {
		if image, err = j.store.Find(ctx, ref); err == nil {
			_, err = w.Commit(ctx, ref, image, j.snapshot.Holder)
		}
		return err
	})
	return image, err
}
