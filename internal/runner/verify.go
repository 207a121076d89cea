package runner

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store"
	storeverify "github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// verify is one run of a task that checks stored images.
type verify struct {
	order   work.Order
	backend backend.Backend
	logger  *log.Logger

	mutex    sync.Mutex
	verdicts []byte
	answers  []work.Answer
}

func (v *verify) run(ctx context.Context, depth storeverify.Depth) (work.Report, error) {
	s, err := openKnown(ctx, v.backend, v.order.StoreID)
	if err != nil {
		return work.Report{}, err
	}
	verifier, health := storeverify.New(s, depth), &health{backend: v.backend, id: s.ID()}
	v.verdicts = bytes.Repeat([]byte{byte(work.NotReached)}, len(v.order.Images))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	transfer.Each(ctx, v.order.Images, func(index int, image work.Image) {
		verdict, err := v.judge(ctx, s, verifier, image)
		// A store that is down, or was emptied meanwhile, says nothing about one image.
		if verdict != work.Sound && (ctx.Err() != nil || !health.check(ctx)) {
			stop()
			return
		}
		v.answer(index, verdict, err)
	})
	verification := &work.Verification{Verdicts: string(v.verdicts), HashedBytes: verifier.Hashed()}
	return work.Report{StoreID: s.ID(), Verification: verification, Answers: v.answers}, health.fault
}

func (v *verify) judge(ctx context.Context, s *store.Store, verifier *storeverify.Verifier, image work.Image) (work.Verdict, error) {
	ref, d, err := parseImage(image)
	if err == nil && d == "" {
		err = invalidOrder.Errorf("the order gives no digest")
	}
	if err != nil {
		return work.Unreadable, err
	}
	hold, err := s.Held(ctx, ref, d, v.order.Holder)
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

func (v *verify) answer(index int, verdict work.Verdict, err error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.verdicts[index] = byte(verdict)
	if err != nil {
		v.logger.Printf("%q: %v", v.order.Images[index].Reference, err)
		v.answers = append(v.answers, work.Answer{Index: index, Fault: publish(err)})
	}
}
