//go:build bench

package bench

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/prune"
	"github.com/imagevault/imagevault/internal/waiting"
)

// BenchmarkPrune prunes a tenth of a small store and of one ten times its size.
func BenchmarkPrune(b *testing.B) {
	smallTime, smallRequests := measurePrune(b, 1_000)
	largeTime, largeRequests := measurePrune(b, 10_000)
	report(
		figure{name: "prune 10,000 images, beside 1,000", unit: "s", ours: largeTime, peer: smallTime, atMost: 15},
		figure{name: "prune 10,000 images, beside 1,000", unit: "requests", ours: largeRequests, peer: smallRequests, atMost: 10.5},
	)
}

// BenchmarkWriterBesidePrune starts a writer four times a second while a distant store is pruned.
func BenchmarkWriterBesidePrune(b *testing.B) {
	const images = 10_000
	storage, s := seedStore(b, images)
	storage.delay = 30 * time.Millisecond
	var mutex sync.Mutex
	var longest time.Duration
	var writers sync.WaitGroup
	pruning, pruned := context.WithCancel(b.Context())
	writers.Go(func() {
		for i := images; waiting.Sleep(pruning, 250*time.Millisecond) == nil; i++ {
			writers.Go(func() {
				start := time.Now()
				assert.NoError(b, s.Write(b.Context(), func(w *store.Writer) error {
					mutex.Lock()
					longest = max(longest, time.Since(start))
					mutex.Unlock()
					seedImage(b.Context(), b, w, i)
					return nil
				}))
			})
		}
	})
	garbage, err := prune.Run(b.Context(), s)
	pruned()
	writers.Wait()
	require.NoError(b, err)
	require.Equal(b, 2*images/10, garbage.Blobs, "a layer and a manifest of each released image")
	report(figure{name: "longest wait of a writer beside a prune of 10,000 images, 30 ms away", unit: "s", ours: longest.Seconds(), atMost: 5})
}

// seedStore returns a store in which a tenth of the images are released.
func seedStore(b *testing.B, images int) (*countedDirectory, *store.Store) {
	storage := &countedDirectory{Backend: directory.New(b.TempDir())}
	s, err := store.OpenOrCreate(b.Context(), storage)
	require.NoError(b, err)
	require.NoError(b, s.Write(b.Context(), func(w *store.Writer) error {
		for i := range images {
			if hold := seedImage(b.Context(), b, w, i); i%10 == 0 {
				require.NoError(b, s.Release(b.Context(), hold))
			}
		}
		return nil
	}))
	return storage, s
}

func measurePrune(b *testing.B, images int) (seconds, requests float64) {
	storage, s := seedStore(b, images)
	storage.requests.Store(0)
	start := time.Now()
	garbage, err := prune.Run(b.Context(), s)
	seconds = time.Since(start).Seconds()
	require.NoError(b, err)
	require.Equal(b, 2*images/10, garbage.Blobs, "a layer and a manifest of each released image")
	return seconds, float64(storage.requests.Load())
}

// seedImage stores an image with a shared config and a layer of its own, ten to a repository.
func seedImage(ctx context.Context, b *testing.B, w *store.Writer, i int) store.Hold {
	ref, err := imageref.Parse(fmt.Sprintf("images.test/service-%d:v%d", i/10, i%10))
	require.NoError(b, err)
	put := func(mediaType, content string) ocispec.Descriptor {
		blob := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromString(content), Size: int64(len(content))}
		require.NoError(b, w.PutBlob(ctx, blob, strings.NewReader(content)))
		require.NoError(b, w.Link(ctx, ref, blob.Digest))
		return blob
	}
	body, err := json.Marshal(map[string]any{
		"schemaVersion": 2, "mediaType": ocispec.MediaTypeImageManifest,
		"config": put(ocispec.MediaTypeImageConfig, `{"os":"linux","architecture":"amd64"}`),
		"layers": []ocispec.Descriptor{put(ocispec.MediaTypeImageLayer, ref.String())},
	})
	require.NoError(b, err)
	root, err := manifest.Parse(digest.FromBytes(body), body)
	require.NoError(b, err)
	graph, err := manifest.LoadPart(ctx, root, nil, nil)
	require.NoError(b, err)
	hold, err := w.Commit(ctx, ref, store.Image{Graph: graph}, store.CommandLine)
	require.NoError(b, err)
	return hold
}

// countedDirectory counts calls as S3 would bill them, a listing once for each thousand keys.
type countedDirectory struct {
	*directory.Backend
	requests atomic.Int64
	// delay is added to each request.
	delay time.Duration
}

func (d *countedDirectory) request() {
	d.requests.Add(1)
	time.Sleep(d.delay)
}

func (d *countedDirectory) Modified(ctx context.Context, key string) (time.Time, error) {
	d.request()
	return d.Backend.Modified(ctx, key)
}

// Put skips the syncs, which would make seeding take minutes.
func (d *countedDirectory) Put(_ context.Context, key string, data []byte) error {
	d.request()
	path := filepath.Join(d.String(), key)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// An object must appear whole, since a prune reads beside the writers.
	temporary := filepath.Join(d.String(), rand.Text())
	if err := os.WriteFile(temporary, data, 0o600); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

func (d *countedDirectory) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	d.request()
	return d.Backend.Get(ctx, key)
}

func (d *countedDirectory) Size(ctx context.Context, key string) (int64, error) {
	d.request()
	return d.Backend.Size(ctx, key)
}

func (d *countedDirectory) Delete(ctx context.Context, key string) error {
	d.request()
	return d.Backend.Delete(ctx, key)
}

func (d *countedDirectory) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return countPages(d.request, d.Backend.List(ctx, prefix))
}

func (d *countedDirectory) Scan(ctx context.Context, prefix string) iter.Seq2[backend.Object, error] {
	return countPages(d.request, d.Backend.Scan(ctx, prefix))
}

func countPages[T any](request func(), listing iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		request()
		listed := 0
		for item, err := range listing {
			if listed++; listed%1000 == 0 {
				request()
			}
			if !yield(item, err) {
				return
			}
		}
	}
}
