package runner

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"log"
	"sync"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// checkSources opens the store only to notice one that was emptied.
func checkSources(ctx context.Context, order work.Order, backend backend.Backend, roots *x509.CertPool, logger *log.Logger) (work.Report, error) {
	s, err := openKnown(ctx, backend, order.StoreID)
	if err != nil {
		return work.Report{}, err
	}
	client, report := newSourceClient(order.Registries, roots), work.Report{StoreID: s.ID()}
	verdicts := bytes.Repeat([]byte{byte(work.NotReached)}, len(order.Images))
	var mutex sync.Mutex
	transfer.Each(ctx, order.Images, func(index int, image work.Image) {
		ref, d, err := parseImage(image)
		if err == nil {
			_, err = withLogins(ctx, order.Registries, ref, image, func(logins []source.Login) (struct{}, error) {
				return struct{}{}, client.Present(ctx, ref, d, logins)
			})
		}
		if ctx.Err() != nil {
			return
		}
		mutex.Lock()
		defer mutex.Unlock()
		verdicts[index] = byte(sourceVerdict(err))
		report.Pause = cmp.Or(pauseFor(ref, err), report.Pause)
		if err != nil {
			logger.Printf("%q: %v", image.Reference, err)
			report.Answers = append(report.Answers, work.Answer{Index: index, Fault: publish(err)})
		}
	})
	report.Verification = &work.Verification{Verdicts: string(verdicts)}
	return report, nil
}

func sourceVerdict(err error) work.Verdict {
	switch reason := fault.ReasonOf(err); {
	case err == nil:
		return work.SourceHas
	case reason == source.NotFound:
		return work.SourceLacks
	case reason == source.Unauthorized:
		return work.SourceRefuses
	case reason == source.RateLimited, reason == source.NodeLocal, reason == invalidReference:
		return work.NotReached
	}
	return work.SourceSilent
}
