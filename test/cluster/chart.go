package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// The names under which the chart is installed. S3Secret holds MinIO's keys.
const (
	Release   = "imagevault"
	Namespace = "imagevault"
	S3Secret  = "s3-credentials"
)

// Image is the checkout's image, which `make test-e2e` pushes.
const Image = imageRepository + ":" + imageTag

// PauseImage is the nodes' sandbox image.
const PauseImage = "system.test/pause:1"

const (
	chart           = "config/chart"
	imageRepository = "system.test/imagevault"
	imageTag        = "dev"
	timeout         = "3m"
)

// Install installs the shipped chart on the bucket "images", with further `--set` values such as
// "store.s3.bucket=other". The end of the test removes it all, so one test at a time may install.
func Install(t testing.TB, values ...string) {
	t.Helper()
	install(t, chart, onBucket(values))
}

// InstallOnVolume is [Install] with the chart's default store, a claim. Call [NewVolume] first.
func InstallOnVolume(t testing.TB, values ...string) {
	t.Helper()
	install(t, chart, values)
}

// Upgrade changes some values of the release and keeps the others.
func Upgrade(t testing.TB, values ...string) {
	t.Helper()
	helmWait(t, values, "upgrade", Release, chart, "--reuse-values")
}

// Uninstall runs `helm uninstall`, and leaves whatever that leaves.
func Uninstall(t testing.TB) {
	t.Helper()
	helmWait(t, nil, "uninstall", Release, "--ignore-not-found")
}

// StopManager scales the manager to zero until the returned function is called.
func StopManager(t testing.TB) (restart func()) {
	t.Helper()
	kubectl := func(args ...string) string { return Kubectl(t, append(args, "-n", Namespace)...) }
	replicas := kubectl("get", "deployment/imagevault", "-o", "jsonpath={.spec.replicas}")
	kubectl("scale", "deployment/imagevault", "--replicas=0")
	kubectl("wait", "--for=delete", "pods", "-l", "app.kubernetes.io/component=manager", "--timeout", timeout)
	return func() {
		kubectl("scale", "deployment/imagevault", "--replicas="+replicas)
		kubectl("rollout", "status", "deployment/imagevault", "--timeout", timeout)
	}
}

// Render returns the chart as GitOps tools render it, with the values of [Install].
func Render(t testing.TB, values ...string) string {
	t.Helper()
	return Helm(t, chartArgs(t, "template", chart, onBucket(values), "--no-hooks", "-n", Namespace)...)
}

// InstallRendered is [Install] with no Helm release. The function that it returns applies everything again.
func InstallRendered(t testing.TB, values ...string) (sync func()) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rendered.yaml")
	prepare(t, func() { Kubectl(t, "delete", "-f", path, "--ignore-not-found", "--wait=false") })
	sync = func() {
		require.NoError(t, os.WriteFile(path, []byte(Render(t, values...)), 0o600))
		Kubectl(t, "apply", "--server-side", "-f", chart+"/crds")
		Kubectl(t, "wait", "--for=condition=Established", "-f", chart+"/crds", "--timeout", timeout)
		Kubectl(t, "apply", "-f", path)
		Kubectl(t, "rollout", "status", "deployment/imagevault", "-n", Namespace, "--timeout", timeout)
	}
	sync()
	return sync
}

func onBucket(values []string) []string {
	return append([]string{"store.s3.bucket=images", "store.s3.endpoint=" + S3Endpoint, "store.s3.secretName=" + S3Secret}, values...)
}

func install(t testing.TB, chartDir string, values []string) {
	t.Helper()
	ExpectInstall(t)
	helmWait(t, nil, chartArgs(t, "install", chartDir, values)...)
}

// ExpectInstall does all of [Install] but `helm install`, for a test that runs that itself.
func ExpectInstall(t testing.TB) {
	t.Helper()
	// The hook and the wait take six seconds. Tests that are about them call Uninstall.
	prepare(t, func() { Helm(t, "uninstall", Release, "-n", Namespace, "--ignore-not-found", "--no-hooks") })
	// An uninstalled manager has lost the right to give up its lease, which would take 15 seconds to run out.
	Kubectl(t, "delete", "leases", "--all", "-n", Namespace)
}

// prepare readies the namespace for an install, and the end of the test for its removal.
func prepare(t testing.TB, uninstall func()) {
	t.Helper()
	prepareNamespace(t)
	t.Cleanup(func() {
		uninstall()
		purge(t)
	})
	// Registered last so that it runs first, and separately so that the purge follows whatever happens.
	t.Cleanup(func() {
		if t.Failed() {
			dumpRelease(t)
		}
	})
}

func chartArgs(t testing.TB, verb, chartDir string, values []string, flags ...string) []string {
	t.Helper()
	return slices.Concat([]string{verb, Release, chartDir, "--set-file", "trustedCA=" + CAFile(t),
		"--set", "image.repository=" + imageRepository, "--set", "image.tag=" + imageTag, "--set", "policy.mode=Capture"}, setFlags(values), flags)
}

func setFlags(values []string) (flags []string) {
	for _, value := range values {
		flags = append(flags, "--set", value)
	}
	return flags
}

func helmWait(t testing.TB, values []string, args ...string) {
	t.Helper()
	Helm(t, slices.Concat(args, setFlags(values), []string{"-n", Namespace, "--wait", "--timeout", timeout})...)
}

func prepareNamespace(t testing.TB) {
	t.Helper()
	Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata:
  name: %[1]s
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Secret
metadata: {name: %[2]s, namespace: %[1]s}
stringData: {AWS_ACCESS_KEY_ID: %[3]s, AWS_SECRET_ACCESS_KEY: %[4]s}
`, Namespace, S3Secret, Login, Password))
}

// purge empties the namespace instead of deleting it, which would take ten seconds a test.
func purge(t testing.TB) {
	t.Helper()
	// The manager goes first, or it would make its Jobs and its lease again.
	for _, kinds := range []string{"replicasets,jobs,pods", "jobs,pods,persistentvolumeclaims,secrets,leases"} {
		Kubectl(t, "delete", kinds, "--all", "-n", Namespace, "--grace-period=1", "--timeout", timeout)
	}
	// In one request, since kubectl would delete five a second.
	Kubectl(t, "delete", "--raw", "/api/v1/namespaces/"+Namespace+"/events")
	// The next install then brings the chart's CRDs as they are now.
	Kubectl(t, "delete", "-f", chart+"/crds", "--ignore-not-found", "--timeout", timeout)
}
