// Package cluster serves tests that run inside the throwaway cluster, through `cluster exec`.
// See README.md.
package cluster

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/test/lab"
)

// What the cluster offers beside Kubernetes. Login and Password are the credentials of private.test and MinIO.
const (
	Registry        = "registry.test"
	PrivateRegistry = "private.test"
	FarRegistry     = "far.test" // once the part "far" is started
	S3Endpoint      = "http://s3.test:9000"
	FarS3Endpoint   = "http://far.test:9000" // once the part "far-s3" is started
	Login           = lab.AccessKey
	Password        = lab.SecretKey
)

// Dir returns the cluster's state directory. Outside the cluster it fails the test, which keeps
// every helper away from the developer's own kubeconfig.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.Readlink("/run/cluster")
	require.NoError(t, err, "this test runs inside the test cluster; use `make test-e2e`")
	return dir
}

// CAFile returns the certificate that signed those of the registries.
func CAFile(t testing.TB) string {
	t.Helper()
	return filepath.Join(Dir(t), "pki", "ca.crt")
}

// Config returns an administrator's access to the API server, with no rate limit.
func Config(t testing.TB) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(Dir(t), "admin.kubeconfig"))
	require.NoError(t, err)
	config.QPS = -1
	return config
}

// Client returns an uncached client for Kubernetes' kinds and imagevault's.
func Client(t testing.TB) client.WithWatch {
	t.Helper()
	log.SetLogger(logr.Discard()) // controller-runtime prints a stack trace if none is set
	c, err := client.NewWithWatch(Config(t), client.Options{Scheme: kube.NewScheme()})
	require.NoError(t, err)
	return c
}

// Stop kills a part, such as "registry" or "s3", until [Start] or the end of the test.
func Stop(t testing.TB, part string) {
	t.Helper()
	t.Cleanup(func() { Start(t, part) })
	Run(t, script, "stop", part)
}

// Start brings a part back with its data, and waits until it answers.
func Start(t testing.TB, part string) {
	t.Helper()
	Run(t, script, "start", part)
}

// Replace destroys the cluster, its added nodes, the first node's images and the source registries' data,
// and starts new ones. Only the buckets and system.test are kept.
func Replace(t testing.TB) {
	t.Helper()
	Run(t, script, "replace")
}
