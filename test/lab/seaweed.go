package lab

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
)

// SeaweedFS is a running object store, for a second opinion on what S3 means.
type SeaweedFS struct {
	// Endpoint is a URL such as http://127.0.0.1:41234.
	Endpoint string
	// Bucket is for all tests, each under a prefix of its own, since every bucket takes up volumes.
	Bucket string
}

// StartSeaweedFS starts a SeaweedFS with one bucket, and waits until it takes writes.
func StartSeaweedFS(t T) *SeaweedFS {
	t.Helper()
	program, directory := Tool(t, "weed"), t.TempDir()
	cmd := exec.Command(program, "server", "-s3", "-dir", directory, "-ip", "127.0.0.1", "-master.telemetry=false",
		"-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=32",
		"-volume.minFreeSpace=0", "-s3.port.iceberg=0",
		"-filer.localSocket", filepath.Join(directory, "filer.sock"), "-s3.localSocket", filepath.Join(directory, "s3.sock"))
	cmd.Dir = directory
	cmd.Env = []string{"HOME=" + directory, "AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey}
	var address string
	for _, flag := range []string{
		"-master.port", "-master.port.grpc", "-volume.port", "-volume.port.grpc",
		"-filer.port", "-filer.port.grpc", "-s3.port.grpc", "-s3.port", // the last is the endpoint
	} {
		address = ReserveAddress(t)
		_, port, err := net.SplitHostPort(address)
		must(t, err)
		cmd.Args = append(cmd.Args, flag, port)
		if part, isGRPC := strings.CutSuffix(flag, ".port.grpc"); isGRPC {
			// No flag moves these sockets.
			t.Cleanup(func() { _ = os.Remove("/tmp/seaweedfs" + part + "-grpc-" + port + ".sock") })
		}
	}
	server := &SeaweedFS{Endpoint: "http://" + address, Bucket: "images"}
	serve(t, cmd, server.Endpoint+"/healthz")
	client := newS3Client(t, address)
	must(t, client.MakeBucket(context.Background(), server.Bucket, minio.MakeBucketOptions{}))
	// After its first write, a new server holds all others for about 15 seconds while its master warms up. A
	// test's request would time out and be repeated, and both attempts would then take effect.
	for range 2 {
		_, err := client.PutObject(context.Background(), server.Bucket, "warm-up", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		must(t, err)
	}
	return server
}
