package transfer

import (
	"context"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/imagevault/imagevault/internal/waiting"
)

const (
	// Blobs up to unpacedSize are downloaded at once, since they take little bandwidth.
	unpacedSize = 256 << 10
	// A download may begin if the running ones are expected to end within paceHorizon.
	paceHorizon  = 5 * time.Second
	paceInterval = 20 * time.Millisecond
)

// pacer makes the layers of one image take turns on a slow link. Only a whole layer can be kept, so an export that
// is interrupted keeps more with one layer finished than with four half done. On a fast link they still overlap.
type pacer struct {
	mutex   sync.Mutex
	running map[digest.Digest]*pacedDownload
}

type pacedDownload struct {
	began         time.Time
	size, arrived int64
}

// endsSoon extrapolates from the speed so far.
func (d *pacedDownload) endsSoon() bool {
	return float64(d.size-d.arrived)*time.Since(d.began).Seconds() < float64(d.arrived)*paceHorizon.Seconds()
}

// tryBegin reports whether the blob may be downloaded now. If so, call end afterwards.
func (p *pacer) tryBegin(blob ocispec.Descriptor) bool {
	if blob.Size <= unpacedSize {
		return true
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !p.hasRoom() {
		return false
	}
	if p.running == nil {
		p.running = map[digest.Digest]*pacedDownload{}
	}
	p.running[blob.Digest] = &pacedDownload{began: time.Now(), size: blob.Size}
	return true
}

func (p *pacer) arrived(blob ocispec.Descriptor, n int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if download := p.running[blob.Digest]; download != nil {
		download.arrived += int64(n)
	}
}

func (p *pacer) end(blob ocispec.Descriptor) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.running, blob.Digest)
}

// awaitRoom returns once tryBegin is worth another call.
func (p *pacer) awaitRoom(ctx context.Context) error {
	for {
		if err := waiting.Sleep(ctx, paceInterval); err != nil {
			return err
		}
		p.mutex.Lock()
		room := p.hasRoom()
		p.mutex.Unlock()
		if room {
			return nil
		}
	}
}

func (p *pacer) hasRoom() bool {
	for _, download := range p.running {
		if !download.endsSoon() {
			return false
		}
	}
	return true
}
