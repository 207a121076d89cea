//go:build bench

package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/release"
)

// BenchmarkFar times exports beside the last release's, with both the registry and the bucket far away.
func BenchmarkFar(b *testing.B) {
	const rounds, singles = 3, 9
	prepareExports(b)
	current := commandLine{near.program, cluster.FarS3Endpoint}
	released := commandLine{release.Last(b).Program, cluster.FarS3Endpoint}
	compare := func(b *testing.B, name string, set imageSet, atMost float64) {
		var peaks []float64
		ours, peer := interleave(rounds, func() time.Duration {
			took, peak := current.exportAnew(b, set.at(cluster.FarRegistry))
			peaks = append(peaks, peak)
			return took
		}, func() time.Duration {
			took, _ := released.exportAnew(b, set.at(cluster.FarRegistry))
			return took
		})
		report(
			figure{name: "export " + name + ", both far, beside the release", unit: "s", ours: ours.median(), peer: peer.median(), atMost: atMost},
			figure{name: "export " + name + ", both far, peak memory", unit: "MiB", ours: slices.Max(peaks), atMost: maxPeakMiB},
		)
	}
	b.Run("small", func(b *testing.B) { compare(b, "200 small images", small(b, 200), 0.50) })
	b.Run("fleet", func(b *testing.B) { compare(b, "fleet", fleet(b), 0.80) })
	b.Run("big", func(b *testing.B) { compare(b, "big", big(b, 1), 0.80) })
	b.Run("one", func(b *testing.B) {
		images := small(b, singles+1).at(cluster.FarRegistry)
		ours, peer := interleave(singles, addsNext(b, current, images), addsNext(b, released, images))
		report(figure{name: "export one new small image, both far, beside the release", unit: "s", ours: ours.median(), peer: peer.median(), atMost: 0.65})
	})
}

// addsNext exports the first image into a new bucket, and returns a function that times adding the next to it.
func addsNext(b *testing.B, c commandLine, images []string) func() time.Duration {
	bucket := cluster.NewBucket(b)
	b.Cleanup(func() { removeBucket(b, bucket) })
	next := func() time.Duration {
		took, _ := c.export(b, bucket, images[:1])
		images = images[1:]
		return took
	}
	next()
	return next
}
