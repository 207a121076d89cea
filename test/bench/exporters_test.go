//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/test/cluster"
)

// commandLine is a build of imagevault, and the address at which it finds MinIO.
type commandLine struct{ program, endpoint string }

var near = commandLine{"../../bin/imagevault", cluster.S3Endpoint}

// export returns the command's time and its largest resident size.
func (c commandLine) export(b *testing.B, bucket string, images []string) (took time.Duration, peakMiB float64) {
	cmd := exec.Command(c.program, append([]string{"export", "--store", "s3://" + bucket, "--s3-endpoint", c.endpoint}, images...)...)
	cmd.Env = append(os.Environ(), "AWS_ACCESS_KEY_ID="+cluster.Login, "AWS_SECRET_ACCESS_KEY="+cluster.Password)
	start := startClock()
	output, err := cmd.CombinedOutput()
	took = time.Since(start)
	require.NoError(b, err, string(output))
	return took, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// exportAnew is export into an empty bucket.
func (c commandLine) exportAnew(b *testing.B, images []string) (took time.Duration, peakMiB float64) {
	bucket := cluster.NewBucket(b)
	defer removeBucket(b, bucket)
	return c.export(b, bucket, images)
}

// skopeo copies the images into OCI directories that share their blobs, so a layer that has arrived does not move
// again, and mirrors those to a bucket. Each image has a directory of its own, since copies do not lock the index.
func skopeo(b *testing.B, dir string, images []string, atOnce int) time.Duration {
	bucket := cluster.NewBucket(b)
	defer removeBucket(b, bucket)
	require.NoError(b, os.MkdirAll(dir, 0o755))
	var copies errgroup.Group
	copies.SetLimit(atOnce)
	start := startClock()
	for i, image := range images {
		copies.Go(func() error {
			output, err := exec.Command("skopeo", "--insecure-policy", "copy", "--quiet", "--all", "--preserve-digests",
				"--dest-shared-blob-dir", filepath.Join(dir, "blobs"), "docker://"+image, fmt.Sprintf("oci:%s/%d:v1", dir, i)).CombinedOutput()
			if err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
	}
	require.NoError(b, copies.Wait())
	cluster.MC(b, "mirror", "--quiet", dir, "s3/"+bucket)
	return time.Since(start)
}

// upload sends an OCI directory's blobs to a bucket, with no download and no checksum. No export can be faster.
func upload(b *testing.B, dir string) time.Duration {
	bucket := cluster.NewBucket(b)
	defer removeBucket(b, bucket)
	client, err := minio.New(strings.TrimPrefix(cluster.S3Endpoint, "http://"), &minio.Options{Creds: credentials.NewStaticV4(cluster.Login, cluster.Password, "")})
	require.NoError(b, err)
	blobs, err := filepath.Glob(filepath.Join(dir, "blobs", "sha256", "*"))
	require.NoError(b, err)
	require.NotEmpty(b, blobs)
	var group errgroup.Group
	group.SetLimit(8)
	start := startClock()
	for _, blob := range blobs {
		group.Go(func() error {
			_, err := client.FPutObject(b.Context(), bucket, filepath.Base(blob), blob, minio.PutObjectOptions{DisableContentSha256: true})
			return err
		})
	}
	require.NoError(b, group.Wait())
	return time.Since(start)
}

// startClock first lets the disk catch up, so that nobody pays for the writes of the one before.
func startClock() time.Time {
	syscall.Sync()
	return time.Now()
}
