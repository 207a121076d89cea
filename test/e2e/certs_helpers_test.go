//go:build e2e

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

// streamPods creates pods until the returned function is called, and fails the test for any that is
// refused, and for any failed call that the API server let pass.
func (u *user) streamPods(image string) (stop func()) {
	var (
		created  atomic.Int64
		stopping atomic.Bool
		stream   sync.WaitGroup
	)
	before := u.callsThatFailedOpen()
	stream.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); !stopping.Load(); <-tick {
			pod := u.newIdlePod(image)
			if assert.NoError(u.t, u.Create(u.t.Context(), pod), "at %s", time.Now()) {
				assert.Contains(u.t, pod.Spec.Containers[0].Image, "@sha256:", "the webhook was called")
				assert.NoError(u.t, u.Delete(u.t.Context(), pod))
			}
			created.Add(1)
		}
	})
	return func() {
		enough := created.Load() + 5
		kubetest.Eventually(u.t, "some pods have followed the change", func() bool { return created.Load() >= enough })
		stopping.Store(true)
		stream.Wait()
		assert.Equal(u.t, before, u.callsThatFailedOpen())
		u.t.Logf("%d pods", created.Load())
	}
}

var failOpenCounters = regexp.MustCompile(`(?m)^apiserver_admission_webhook_fail_open_count.*`)

func (u *user) callsThatFailedOpen() []string {
	return failOpenCounters.FindAllString(cluster.Kubectl(u.t, "get", "--raw", "/metrics"), -1)
}

func ownSecret(name string) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name}}
}

func (u *user) awaitSecret(name string) *corev1.Secret {
	return kubetest.Await(u.t, u, ownSecret(name), func(secret *corev1.Secret) bool { return len(secret.OwnerReferences) > 0 })
}

func (u *user) deleteSecret(name string) {
	require.NoError(u.t, u.Delete(u.t.Context(), ownSecret(name)))
}

func (u *user) issuerOfServing() string {
	return u.awaitSecret(servingSecret).Annotations["cert-manager.io/issuer-name"]
}

func (u *user) certificateIn(secret string) *x509.Certificate {
	chain, err := certutil.ParseCertsPEM(u.awaitSecret(secret).Data[corev1.TLSCertKey])
	require.NoError(u.t, err)
	return chain[0]
}

// renewCertificate does what `cmctl renew` does.
func (u *user) renewCertificate(name string) {
	cluster.Kubectl(u.t, "patch", "certificate", name, "-n", cluster.Namespace, "--subresource=status", "--type=json", "-p", fmt.Sprintf(
		`[{"op": "add", "path": "/status/conditions/-", "value": {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered", "lastTransitionTime": %q}}]`,
		time.Now().Format(time.RFC3339)))
}

// reissue returns the certificate that the trigger brings into a Secret.
func (u *user) reissue(secret string, trigger func(secret string)) *x509.Certificate {
	old := u.certificateIn(secret)
	trigger(secret)
	kubetest.Eventually(u.t, secret+" is reissued", func() bool { return !u.certificateIn(secret).Equal(old) })
	return u.certificateIn(secret)
}

// awaitReplicasServe asks each replica itself, because the API server keeps its connections.
func (u *user) awaitReplicasServe(certificate *x509.Certificate) {
	pinned := &tls.Config{ServerName: certificate.DNSNames[0], RootCAs: x509.NewCertPool()}
	pinned.RootCAs.AddCert(certificate)
	addresses := strings.Fields(cluster.Kubectl(u.t, "get", "pods", "-n", cluster.Namespace,
		"-l", "app.kubernetes.io/component=manager", "-o", "jsonpath={.items[*].status.podIP}"))
	require.Len(u.t, addresses, 2)
	for _, address := range addresses {
		kubetest.Eventually(u.t, address+" serves the certificate", func() bool {
			connection, err := tls.DialWithDialer(&net.Dialer{Timeout: 5 * time.Second}, "tcp", net.JoinHostPort(address, "9443"), pinned)
			return err == nil && connection.Close() == nil
		})
	}
}

func (u *user) restartManager() {
	cluster.Kubectl(u.t, "rollout", "restart", "deployment/imagevault", "-n", cluster.Namespace)
	u.awaitRollout()
}

// awaitRollout waits for the old replicas to end, too.
func (u *user) awaitRollout() {
	cluster.Kubectl(u.t, "rollout", "status", "deployment/imagevault", "-n", cluster.Namespace, "--timeout=2m")
	kubetest.EventuallySlowly(u.t, "only the new replicas are left", func() bool { return len(managerPods(u.t)) == 2 })
}

func (u *user) awaitNone(kinds string) {
	kubetest.EventuallySlowly(u.t, "no "+kinds+" are left", func() bool { return cluster.Kubectl(u.t, "get", kinds, "-n", cluster.Namespace) == "" })
}
