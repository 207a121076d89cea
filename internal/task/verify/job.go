package verify

import (
	"context"
	"fmt"
	"sync"

	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store"
	storeverify "github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// Order names stored images. It is answered with work.Findings.
type Order struct {
	Images []Image `json:"images,omitempty"`
}

// Image is a reference, and the digest that the store should have for it.
type Image struct {
	Reference string `json:"reference"`
	Digest    string `json:"digest,omitempty"`
}

func checkContent(ctx context.Context, session *runner.Session, order Order) (work.Report, error) {
	return check(ctx, session, order, storeverify.Content)
}

func checkPresence(ctx context.Context, session *runner.Session, order Order) (work.Report, error) {
	return check(ctx, session, order, storeverify.Presence)
}

func check(ctx context.Context, session *runner.Session, order Order, depth storeverify.Depth) (work.Report, error) {
	s, err := session.Open(ctx)
	if err != nil {
		return work.Report{}, err
	}
	verifier := storeverify.New(s, depth)
	findings := work.NewFindings(len(order.Images))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var mutex sync.Mutex
	transfer.Each(ctx, order.Images, func(index int, image Image) {
		verdict, err := checkImage(ctx, s, verifier, image, session.Holder)
		// A store that is down, or was emptied meanwhile, says nothing about one image.
		if verdict != work.Sound && (ctx.Err() != nil || !session.StoreWorks(ctx)) {
			stop()
			return
		}
		if err != nil {
			session.Log.Printf("%q: %v", image.Reference, err)
		}
		mutex.Lock()
		defer mutex.Unlock()
		findings.Set(index, verdict, runner.FaultOf(err))
	})
	findings.Verification.HashedBytes = verifier.Hashed()
	return work.Report{StoreID: s.ID(), Result: findings}, session.StoreFault()
}

func checkImage(ctx context.Context, s *store.Store, verifier *storeverify.Verifier, image Image, holder string) (work.Verdict, error) {
	ref, d, err := runner.ParseImage(image.Reference, image.Digest)
	if err == nil && d == "" {
		err = runner.InvalidOrder.Errorf("the order gives no digest")
	}
	if err != nil {
		return work.Unreadable, err
	}
	hold, err := s.Held(ctx, ref, d, holder)
	if err != nil {
		return work.Unreadable, err
	} else if hold.Digest == "" {
		return work.Damaged, store.Damaged.Errorf("its hold is missing or has wrong bytes")
	}
	switch found := verifier.Verify(ctx, hold); {
	case len(found.Damage) > 0 && verifier.MarkError() != nil:
		// An export would pass over the blob, and call the image repaired.
		return work.Unreadable, fmt.Errorf("%s, which cannot be marked for repair: %w", found.Summary(), verifier.MarkError())
	case len(found.Damage) > 0:
		return work.Damaged, store.Damaged.Errorf("%s", found.Summary())
	case found.Err != nil:
		return work.Unreadable, found.Err
	}
	return work.Sound, nil
}
