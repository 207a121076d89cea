package replication

import (
	"cmp"
	"context"
	"sync"

	"github.com/imagevault/imagevault/internal/replica"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// RepairOrder names what is damaged: this cluster's images, and the holders of snapshots.
type RepairOrder struct {
	Images    []RepairImage `json:"images,omitempty"`
	Snapshots []string      `json:"snapshots,omitempty"`
}

// RepairImage is a reference, and the digest that the store should have for it.
type RepairImage struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest"`
}

// RepairResult counts the images and snapshots that were repaired. The report's Failure is about the first that was not.
type RepairResult struct {
	Repaired int `json:"repaired,omitempty"`
}

func runRepair(ctx context.Context, session *runner.Session, order RepairOrder) (work.Report, error) {
	to, err := session.Open(ctx)
	if err != nil {
		return work.Report{}, err
	}
	from, err := session.OpenFrom(ctx)
	if err != nil {
		return reportOf(ctx, session, nil, err)
	}
	back := &transfer.Copier{From: from, To: to}
	var mutex sync.Mutex
	var result RepairResult
	var failure error
	count := func(what string, err error) {
		mutex.Lock()
		defer mutex.Unlock()
		if failure = cmp.Or(failure, err); err != nil {
			session.Log.Printf("cannot repair %v", err)
			return
		}
		session.Log.Printf("repaired %s", what)
		result.Repaired++
	}
	transfer.Each(ctx, order.Images, func(_ int, image RepairImage) {
		ref, d, err := runner.ParseImage(image.Reference, image.Digest)
		if err == nil && d == "" {
			err = runner.InvalidOrder.Errorf("the order gives no digest for %s", ref)
		}
		if err == nil {
			err = replica.RepairHold(ctx, back, store.Hold{Reference: ref, Digest: d, Holder: session.Holder})
		}
		count(image.Reference, err)
	})
	for _, holder := range order.Snapshots {
		count(holder, replica.RepairSnapshot(ctx, back, holder))
	}
	return reportOf(ctx, session, result, failure)
}
