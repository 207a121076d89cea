//go:build bench

package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

const restoreRounds = 3

// BenchmarkRestore times a restore into an empty registry, beside skopeo copying from a stock
// registry on the same bucket.
func BenchmarkRestore(b *testing.B) {
	cluster.Run(b, "make", "--silent", "build")
	bucket, images := cluster.NewBucket(b), fleet(b).at(cluster.Registry)
	defer removeBucket(b, bucket)
	near.export(b, bucket, images)
	stock := lab.ServeBucket(b, cluster.S3Endpoint, bucket, "").Host

	into := func(restore func(target string)) func() time.Duration {
		return func() time.Duration {
			target := lab.StartRegistry(b)
			defer target.Stop()
			start := startClock()
			restore(target.Host)
			took := time.Since(start)
			for _, image := range images {
				require.Equal(b, cluster.Crane(b, "digest", image), cluster.Crane(b, "digest", target.Host+"/"+image))
			}
			return took
		}
	}
	ours, peer := interleave(restoreRounds, into(func(target string) {
		succeed(b, "restore", "--store", "s3://"+bucket, "--s3-endpoint", cluster.S3Endpoint, "--to", target)
	}), into(func(target string) {
		for _, image := range images {
			cluster.Run(b, "skopeo", "--insecure-policy", "copy", "--quiet", "--all", "--preserve-digests",
				"--src-tls-verify=false", "--dest-tls-verify=false", "docker://"+stock+"/"+image, "docker://"+target+"/"+image)
		}
	}))
	report(figure{name: "restore fleet, beside skopeo", unit: "s", ours: ours.percentile(50, time.Second), peer: peer.percentile(50, time.Second), atMost: 1})
}
