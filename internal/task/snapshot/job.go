package snapshot

import (
	"context"
	"io"
	"runtime"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/internal/archive"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// parallelImages also bounds memory, as each archive has one part in it.
const parallelImages = 4

// Order is for a Job that writes one part of a snapshot, or drops all of it. Either reports a StoreID only if it
// succeeds. A write is answered with work.Findings, in which Sound means that the snapshot has the image.
type Order struct {
	Snapshot Description `json:"snapshot"`
	Images   []Image     `json:"images,omitempty"`
}

// Description is what a Job needs to know of a snapshot, beside its images.
type Description struct {
	Name   string `json:"name"`
	Holder string `json:"holder"`
	// Time is when the cluster was read, in seconds since 1970.
	Time int64 `json:"time"`
	// Part counts from 0. The Job with the last one finishes the snapshot.
	Part  int `json:"part"`
	Parts int `json:"parts"`
	// Desired counts the images that were asked for, those that failed included.
	Desired int `json:"desired"`
	// Archives is the directory for the tars, if any are wanted.
	Archives string `json:"archives,omitempty"`
	// The rest goes into the snapshot's record, so only the last part has it.
	Schedule      string                   `json:"schedule,omitempty"`
	Scope         *snapshots.Scope         `json:"scope,omitempty"`
	MissingImages []snapshots.MissingImage `json:"missingImages,omitempty"`
}

// Image is a stored image to hold and list.
type Image struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest,omitempty"`
	// Running is true if only a node's report ties the digest to the tag.
	Running bool `json:"running,omitempty"`
	// OtherName is another reference that a running digest may belong to.
	OtherName string `json:"otherName,omitempty"`
	snapshots.Usage
}

// snapshotJob is the state of one run.
type snapshotJob struct {
	session  *runner.Session
	order    Order
	store    *store.Store
	index    *store.HoldIndex
	snapshot snapshots.Snapshot
}

func runWrite(ctx context.Context, session *runner.Session, order Order) (work.Report, error) {
	return run(ctx, session, order, snapshotJob.write)
}

func runDrop(ctx context.Context, session *runner.Session, order Order) (work.Report, error) {
	return run(ctx, session, order, snapshotJob.drop)
}

func run(ctx context.Context, session *runner.Session, order Order, do func(snapshotJob, context.Context) (result any, _ error)) (work.Report, error) {
	wanted := order.Snapshot
	if wanted.Holder == "" {
		return work.Report{}, runner.InvalidOrder.Errorf("the order names no snapshot")
	}
	s, err := session.Open(ctx)
	if err != nil {
		return work.Report{}, err
	}
	result, err := do(snapshotJob{session, order, s, s.NewSnapshotIndex(wanted.Holder, session.Holder), snapshots.Snapshot{
		Name: wanted.Name, Holder: wanted.Holder, Time: time.Unix(wanted.Time, 0).UTC(), Parts: wanted.Parts, Archives: wanted.Archives,
		Schedule: wanted.Schedule, Scope: wanted.Scope, MissingImages: wanted.MissingImages,
	}}, ctx)
	if err == nil {
		return work.Report{StoreID: s.ID(), Result: result}, nil
	}
	if ctx.Err() != nil || !session.StoreWorks(ctx) {
		return work.Report{}, session.StoreFault()
	}
	session.Log.Print(err)
	return work.Report{Failure: runner.FaultOf(err)}, nil
}

func (j snapshotJob) drop(ctx context.Context) (any, error) {
	return nil, snapshots.Drop(ctx, j.store, j.snapshot)
}

// write goes on past an image that the store lacks. Any other failure may pass, and so fails the whole part.
func (j snapshotJob) write(ctx context.Context) (any, error) {
	images := make([]snapshots.Image, len(j.order.Images))
	lacks := make([]error, len(j.order.Images))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelImages)
	for i, image := range j.order.Images {
		group.Go(func() (err error) {
			if images[i], err = j.add(groupCtx, image); store.Lacks(err) {
				lacks[i], err = err, nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var part []snapshots.Image
	findings := work.NewFindings(len(images))
	for i, image := range images {
		if lacks[i] == nil {
			part = append(part, image)
			findings.Set(i, work.Sound, nil)
			continue
		}
		j.session.Log.Printf("left out %s: %v", image.Reference, lacks[i])
		findings.Set(i, work.Damaged, runner.FaultOf(store.Damaged.Errorf("%w", lacks[i])))
	}
	return findings, j.putPart(ctx, part)
}

func (j snapshotJob) putPart(ctx context.Context, part []snapshots.Image) error {
	wanted := j.order.Snapshot
	if err := snapshots.PutPart(ctx, j.store, j.snapshot, wanted.Part, part); err != nil || wanted.Part < wanted.Parts-1 {
		return err
	}
	return snapshots.Finish(ctx, j.store, j.snapshot, wanted.Desired)
}

func (j snapshotJob) add(ctx context.Context, image Image) (snapshots.Image, error) {
	ref, d, err := runner.ParseImage(image.Reference, image.Digest)
	if err != nil || d == "" {
		return snapshots.Image{}, runner.InvalidOrder.Errorf("the order has %q without a valid reference and digest", image.Reference)
	}
	added := snapshots.Image{Reference: ref, Digest: d, Usage: image.Usage}
	held, err := j.hold(ctx, ref, d)
	if err == nil && image.Running {
		held, err = j.bindTag(ctx, &added, held, runner.Running(d, image.OtherName))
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
	meant, err := transfer.MeaningOf(ctx, j.index, entry.Reference, reported, j.session.Holder)
	switch {
	case err != nil || meant == reported.Digest:
		return ran, err
	case meant == "":
		entry.Reference = entry.Reference.At(reported.Digest)
		return ran, nil
	}
	entry.Digest = meant
	entry.Running = reported.Digest
	return j.hold(ctx, entry.Reference, meant)
}

// hold keeps an image by digest, so that no tag moves.
func (j snapshotJob) hold(ctx context.Context, ref imageref.Ref, d digest.Digest) (image store.Image, err error) {
	if ref.Digest != d { // otherwise the cluster's own hold is under ref as it is
		ref = ref.At(d)
	}
	err = j.store.Write(ctx, func(w *store.Writer) error {
		if image, err = j.index.Find(ctx, ref); err == nil {
			_, err = w.Commit(ctx, ref.At(d), image, j.snapshot.Holder)
		}
		return err
	})
	return image, err
}
