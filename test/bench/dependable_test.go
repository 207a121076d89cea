//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// succeed runs the command line once, with the cluster's keys for S3.
func succeed(b *testing.B, args ...string) {
	cmd := exec.Command("../../bin/imagevault", args...)
	cmd.Env = os.Environ()
	for _, prefix := range []string{"", "TO_"} {
		cmd.Env = append(cmd.Env, prefix+"AWS_ACCESS_KEY_ID="+cluster.Login, prefix+"AWS_SECRET_ACCESS_KEY="+cluster.Password)
	}
	output, err := cmd.CombinedOutput()
	require.NoError(b, err, string(output))
}

// BenchmarkFlaky has no target but success: each command gets one run, while 2% of the answers of the
// registries and the bucket are spoiled.
func BenchmarkFlaky(b *testing.B) {
	const share = 0.02
	cluster.Run(b, "make", "--silent", "build")
	upstream, restored, set := lab.StartRegistry(b).Host, lab.StartRegistry(b).Host, fleet(b)
	for i, image := range set.at(cluster.Registry) {
		cluster.Crane(b, "copy", image, set.at(upstream)[i])
	}
	first, second := cluster.NewBucket(b), cluster.NewBucket(b)
	defer removeBucket(b, first)
	defer removeBucket(b, second)
	source, target := lab.StartFlaky(b, upstream, share, 1), lab.StartFlaky(b, restored, share, 2)
	bucket := lab.StartFlaky(b, strings.TrimPrefix(cluster.S3Endpoint, "http://"), share, 3)
	endpoint := "http://" + bucket.Host
	for _, args := range [][]string{
		append([]string{"export", "--store", "s3://" + first}, set.at(source.Host)...),
		{"copy", "--store", "s3://" + first, "--to", "s3://" + second, "--to-s3-endpoint", endpoint},
		{"verify", "--store", "s3://" + second},
		{"restore", "--store", "s3://" + second, "--map", source.Host + "=" + target.Host},
	} {
		spoiled := func() int { return source.Spoiled() + target.Spoiled() + bucket.Spoiled() }
		before, start := spoiled(), time.Now()
		succeed(b, append(args, "--s3-endpoint", endpoint)...)
		require.Greater(b, spoiled(), before)
		report(
			figure{name: args[0] + " of fleet succeeds, despite", unit: "spoiled answers", ours: float64(spoiled() - before)},
			figure{name: args[0] + " of fleet then takes", unit: "s", ours: time.Since(start).Seconds()},
		)
	}
	for i, image := range set.at(cluster.Registry) {
		assert.Equal(b, cluster.Crane(b, "digest", image), lab.Pull(b, set.at(restored)[i]))
	}
}

// BenchmarkRaces has no target but success: it restores tags that share layers to the stock registry again and
// again, while every core is busy.
func BenchmarkRaces(b *testing.B) {
	const restores, repositories, tags = 200, 2, 8
	cluster.Run(b, "make", "--silent", "build")
	upstream, store, base := lab.StartRegistry(b).Host, b.TempDir(), lab.RandomImage(b, "linux/amd64")
	images := []string{"export", "--store", store}
	for n := range repositories * tags {
		own, err := lab.RandomImage(b, "linux/amd64").Layers()
		require.NoError(b, err)
		image, err := mutate.AppendLayers(base, own[0])
		require.NoError(b, err)
		images = append(images, fmt.Sprintf("%s/app-%d:v%d", upstream, n/tags, n%tags))
		lab.Push(b, images[len(images)-1], image)
	}
	succeed(b, images...)

	for range runtime.NumCPU() {
		busy := exec.CommandContext(b.Context(), "sha256sum", "/dev/zero")
		require.NoError(b, busy.Start())
		b.Cleanup(func() { _ = busy.Wait() })
	}
	target := lab.StartRegistry(b).Host
	for n := range restores {
		succeed(b, "restore", "--store", store, "--to", fmt.Sprint(target, "/run-", n))
	}
	report(figure{name: "restores of tags that share layers, all successful", unit: "runs", ours: restores})
}
