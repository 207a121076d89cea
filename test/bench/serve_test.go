//go:build bench

package bench

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

const (
	serveRounds = 5
	// nodeDownloads is how many layers containerd fetches at a time.
	nodeDownloads = 3
)

// BenchmarkServe times pulls from one bucket through serve and through the stock registry.
func BenchmarkServe(b *testing.B) {
	cluster.Run(b, "make", "--silent", "build")
	for _, part := range []string{"kubelet", "proxy", "scheduler", "controller-manager", "apiserver"} {
		cluster.Stop(b, part)
	}
	set, bucket := fleet(b), cluster.NewBucket(b)
	defer removeBucket(b, bucket)
	near.export(b, bucket, set.at(cluster.Registry))
	served := lab.Serve(b, "../../bin/imagevault", "--store", "s3://"+bucket, "--s3-endpoint", cluster.S3Endpoint)
	stock := lab.ServeBucket(b, cluster.S3Endpoint, bucket, "")

	ours, peer := interleave(serveRounds,
		func() time.Duration { return pullAsANode(b, served.Host, set) },
		func() time.Duration { return pullAsANode(b, stock.Host, set) })
	report(figure{
		name: "pull fleet, beside the stock registry", unit: "s",
		ours: ours.percentile(50, time.Second), peer: peer.percentile(50, time.Second), atMost: 1,
	})
}

// pullAsANode asks as containerd does, but neither unpacks nor writes, which would hide the registry's share.
func pullAsANode(b *testing.B, host string, set imageSet) time.Duration {
	present := map[v1.Hash]bool{}
	start := startClock()
	for _, image := range set {
		path, tag, _ := strings.Cut(image, ":")
		repository := "http://" + host + "/v2/" + cluster.Registry + "/" + path
		var downloads errgroup.Group
		downloads.SetLimit(nodeDownloads)
		manifest := fetchManifest(b, repository+"/manifests/", tag)
		for _, blob := range append(manifest.Layers, manifest.Config) {
			if !present[blob.Digest] {
				present[blob.Digest] = true
				downloads.Go(func() error { return fetchBlob(repository+"/blobs/", digest.Digest(blob.Digest.String())) })
			}
		}
		require.NoError(b, downloads.Wait())
	}
	return time.Since(start)
}

func fetchManifest(b *testing.B, manifests, tag string) *v1.Manifest {
	ask := func(method, target string) *http.Response {
		request, err := http.NewRequestWithContext(b.Context(), method, manifests+target, nil)
		require.NoError(b, err)
		request.Header.Set("Accept", string(types.OCIManifestSchema1))
		response, err := nodeClient.Do(request)
		require.NoError(b, err)
		require.Equal(b, http.StatusOK, response.StatusCode)
		return response
	}
	resolved := ask(http.MethodHead, tag)
	defer resolved.Body.Close()
	response := ask(http.MethodGet, resolved.Header.Get("Docker-Content-Digest"))
	defer response.Body.Close()
	manifest, err := v1.ParseManifest(response.Body)
	require.NoError(b, err)
	return manifest
}

func fetchBlob(blobs string, d digest.Digest) error {
	response, err := nodeClient.Get(blobs + d.String())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	verifier := d.Verifier()
	if _, err := io.Copy(verifier, response.Body); err != nil || verifier.Verified() {
		return err
	}
	return fmt.Errorf("blob %s arrived wrong, with status %s", d, response.Status)
}

var nodeClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: nodeDownloads}}
