//go:build bench

package bench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/cluster"
)

const (
	maxPeakMiB = 160
	// A round from afar takes skopeo most of a minute, nearly all of it waiting, so it varies little.
	nearRounds, farRounds = 5, 1
)

// BenchmarkExport times exports into an empty bucket beside skopeo.
func BenchmarkExport(b *testing.B) {
	prepareExports(b)
	b.Run("fleet", func(b *testing.B) { compare(b, "fleet", fleet(b), 0.65) })
	b.Run("big", func(b *testing.B) { compare(b, "big", big(b, 1), 0.80) })
	b.Run("memory", func(b *testing.B) {
		_, peak := near.exportAnew(b, big(b, 10).at(cluster.Registry))
		report(figure{name: "export a 10 GiB layer, peak memory", unit: "MiB", ours: peak, atMost: maxPeakMiB})
	})
}

func prepareExports(b *testing.B) {
	cluster.Run(b, "make", "--silent", "build")
	cluster.Start(b, "far")
	cluster.Start(b, "far-s3")
	// Neither side needs Kubernetes, which takes a third of a core even when it is idle.
	for _, part := range []string{"kubelet", "proxy", "scheduler", "controller-manager", "apiserver"} {
		cluster.Stop(b, part)
	}
}

func compare(b *testing.B, name string, set imageSet, nearAtMost float64) {
	b.Run("near", func(b *testing.B) { race(b, name+", near", set.at(cluster.Registry), nearRounds, nearAtMost) })
	b.Run("far", func(b *testing.B) { race(b, name+", far", set.at(cluster.FarRegistry), farRounds, 0.20) })
	b.Run("again", func(b *testing.B) { exportTwice(b, name, set) })
}

// race holds every round to the target, and not only the median.
func race(b *testing.B, name string, images []string, rounds int, atMost float64) {
	var peaks []float64
	var uploads, fiveAtOnce samples
	dir := filepath.Join(cluster.Dir(b), "data", "skopeo")
	ours, peer := interleave(rounds, func() time.Duration {
		took, peak := near.exportAnew(b, images)
		peaks = append(peaks, peak)
		return took
	}, func() time.Duration {
		took := skopeo(b, dir, images, 1)
		uploads = append(uploads, upload(b, dir))
		require.NoError(b, os.RemoveAll(dir))
		if len(images) > 1 {
			fiveAtOnce = append(fiveAtOnce, skopeo(b, dir, images, 5))
			require.NoError(b, os.RemoveAll(dir))
		}
		return took
	})
	worst := 0
	for round := range rounds {
		if ours[round].Seconds()/peer[round].Seconds() > ours[worst].Seconds()/peer[worst].Seconds() {
			worst = round
		}
	}
	name = "export " + name
	report(figure{name: name + ", beside skopeo", unit: "s", ours: ours.median(), peer: peer.median(), atMost: atMost})
	if rounds > 1 {
		report(figure{name: name + ", in the worst round", unit: "s", ours: ours[worst].Seconds(), peer: peer[worst].Seconds(), atMost: atMost})
	}
	if len(fiveAtOnce) > 0 {
		report(figure{name: name + ", beside five skopeos at once", unit: "s", ours: ours.median(), peer: fiveAtOnce.median()})
	}
	report(
		figure{name: name + ", beside a bare upload", unit: "s", ours: ours.median(), peer: uploads.median()},
		figure{name: name + ", peak memory", unit: "MiB", ours: slices.Max(peaks), atMost: maxPeakMiB},
	)
}

// exportTwice weighs the bucket, and sees that the second export downloads no blob.
func exportTwice(b *testing.B, name string, set imageSet) {
	bucket, images := cluster.NewBucket(b), set.at(cluster.Registry)
	defer removeBucket(b, bucket)
	atStart := blobDownloads(b)
	near.export(b, bucket, images)
	afterFirst := blobDownloads(b)
	require.Greater(b, afterFirst, atStart, "the registry's log must show downloads")
	took, _ := near.export(b, bucket, images)
	require.Equal(b, afterFirst, blobDownloads(b), "an unchanged image must download no blob")

	var used struct{ Size float64 }
	require.NoError(b, json.Unmarshal([]byte(cluster.MC(b, "du", "--json", "s3/"+bucket)), &used))
	distinct := float64(set.distinctBytes(b))
	require.GreaterOrEqual(b, used.Size, distinct)
	report(
		figure{name: "export " + name + " again", unit: "s", ours: took.Seconds()},
		figure{name: "bucket of " + name + ", beside its distinct bytes", unit: "MB", ours: used.Size / 1e6, peer: distinct / 1e6, atMost: 1.01},
	)
}

var blobDownload = regexp.MustCompile(`"GET /v2/\S+/blobs/sha256:`)

// blobDownloads is the registry's own count.
func blobDownloads(b *testing.B) int {
	log, err := os.ReadFile(filepath.Join(cluster.Dir(b), "log", "registry.log"))
	require.NoError(b, err)
	return len(blobDownload.FindAllIndex(log, -1))
}

// removeBucket also empties MinIO's trash, which would fill the disk, and be cleared on someone's time.
func removeBucket(b *testing.B, bucket string) {
	cluster.MC(b, "rb", "--force", "s3/"+bucket)
	trash, err := filepath.Glob(filepath.Join(cluster.Dir(b), "data", "s3", ".minio.sys", "tmp", ".trash", "*"))
	require.NoError(b, err)
	for _, path := range trash {
		require.NoError(b, os.RemoveAll(path))
	}
}
