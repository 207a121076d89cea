//go:build e2e

package e2e

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

// program is the one that `make image` built.
const program = "bin/linux/" + runtime.GOARCH + "/imagevault"

func testBypass(t *testing.T) {
	opened, closed := newUser(t), newUser(t)
	opened.addPolicy(waitMode, closed.namespace)
	opened.awaitGating()
	image, _ := opened.pushRunnable("app")
	released, held := opened.addWaitingPod(image), closed.addWaitingPod(image)
	requireOnlyOneOpen := func() {
		t.Helper()
		opened.requireAdmitting()
		require.Contains(t, cluster.Kubectl(t, "get", "validatingwebhookconfiguration", kube.Name, "-o", "jsonpath={.metadata.annotations}"), "a hotfix")
		kubetest.Await(t, closed, held, waits)
	}

	_, refusal, err := cluster.Try(t, program, "bypass", "-n", opened.namespace, "--for", "1h")
	require.Error(t, err)
	require.Contains(t, refusal, "--reason")

	restart := sync.OnceFunc(cluster.StopManager(t))
	defer restart()
	require.Contains(t, opened.bypass("1h"), "Waiting pods released: 1.")
	opened.awaitRunning(released)
	requireOnlyOneOpen()
	_, err = closed.tryPod(image)
	require.ErrorContains(t, err, "failed calling webhook")

	cluster.Upgrade(t, "replicas=0")
	manifests := cluster.Helm(t, "get", "manifest", cluster.Release, "-n", cluster.Namespace)
	cluster.Apply(t, manifests)
	cluster.Apply(t, manifests, "--server-side", "--force-conflicts")
	requireOnlyOneOpen()

	restart()
	newUser(t).addPolicy(enforceMode) // the manager has now rewritten every entry
	closed.awaitGating()
	requireOnlyOneOpen()

	opened.bypass("1s")
	opened.awaitGating()
	require.NotContains(t, cluster.Kubectl(t, "get", "validatingwebhookconfiguration", kube.Name, "-o", "jsonpath={.metadata.annotations}"), "a hotfix")
}

func (u *user) bypass(duration string) string {
	u.t.Helper()
	return cluster.Run(u.t, program, "bypass", "-n", u.namespace, "--for", duration, "--reason", "a hotfix")
}
