//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

const (
	caSecret      = "imagevault-ca"
	servingSecret = "imagevault-tls"
)

// enforceAndPin makes a mutating and a validating entry, which both fail closed.
var enforceAndPin = v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce, PinDigests: true}

func TestCertificates(t *testing.T) {
	cluster.StartCertManager(t)
	t.Run("no call fails", testNoCallFails)
	for provider, issuer := range map[string]string{"cert-manager": "imagevault-ca", "self-signed": "imagevault-manager"} {
		t.Run("GitOps with "+provider, func(t *testing.T) { testGitOps(t, provider, issuer) })
	}
}

// testNoCallFails has steps that build on each other, each under a stream of pods.
func testNoCallFails(t *testing.T) {
	cluster.Install(t, "store.s3.bucket="+cluster.NewBucket(t))
	u := newUser(t)
	image, _ := u.backUp("app")
	u.addPolicy(enforceAndPin)
	u.awaitDenying()
	step := func(name string, change func(u *user)) {
		u.step(name, func(u *user) {
			defer u.streamPods(image)()
			change(u)
		})
	}

	step("cert-manager renews the certificate", func(u *user) {
		require.Equal(u.t, "imagevault-ca", u.issuerOfServing())
		u.awaitReplicasServe(u.reissue(servingSecret, u.renewCertificate))
	})
	step("an entry is made after cert-manager renewed the CA", func(u *user) {
		ca := u.reissue(caSecret, u.renewCertificate)
		require.Error(u.t, u.certificateIn(servingSecret).CheckSignatureFrom(ca))
		late := newUser(u.t)
		late.addPolicy(enforceAndPin)
		late.awaitDenying()
	})
	step("cert-manager signs with that CA and the manager restarts", func(u *user) {
		renewed := u.reissue(servingSecret, u.renewCertificate)
		require.NoError(u.t, renewed.CheckSignatureFrom(u.certificateIn(caSecret)))
		u.restartManager()
		u.awaitReplicasServe(renewed)
	})
	step("an upgrade switches to self-signed", func(u *user) {
		cluster.Upgrade(u.t, "certs.provider=self-signed")
		u.awaitRollout()
		u.awaitNone("issuers,certificates")
	})
	step("the manager renews the certificate", func(u *user) {
		u.awaitReplicasServe(u.reissue(servingSecret, u.deleteSecret))
		require.Equal(u.t, "imagevault-manager", u.issuerOfServing())
	})
	step("the manager changes the CA", func(u *user) {
		renewed := u.reissue(servingSecret, func(string) { u.deleteSecret(caSecret) })
		require.NoError(u.t, renewed.CheckSignatureFrom(u.certificateIn(caSecret)))
		u.awaitReplicasServe(renewed)
	})
	step("the manager restarts", (*user).restartManager)
}

func testGitOps(t *testing.T, provider, issuer string) {
	values := []string{"certs.provider=" + provider, "replicas=1"}
	require.Equal(t, cluster.Render(t, values...), cluster.Render(t, values...))
	sync := cluster.InstallRendered(t, values...)
	u := newUser(t)
	u.addPolicy(enforceAndPin)
	u.awaitDenying()
	require.Equal(t, issuer, u.issuerOfServing())

	versions := func() string {
		return cluster.Kubectl(t, "get", "-n", cluster.Namespace, "-o", "jsonpath={.items[*].metadata.resourceVersion}", "secret/"+servingSecret,
			"validatingwebhookconfiguration/imagevault", "mutatingwebhookconfiguration/imagevault")
	}
	before := versions()
	sync()
	sync()
	require.Equal(t, before, versions(), "a sync touches neither the certificate nor the entries")
	u.awaitDenying()

	cluster.Kubectl(t, "delete", "service/imagevault", "-n", cluster.Namespace)
	u.awaitNone("issuers,certificates")
	kubetest.EventuallySlowly(t, "the keys have gone with the Service", func() bool {
		return cluster.Kubectl(t, "get", "secrets", caSecret, servingSecret, "-n", cluster.Namespace, "--ignore-not-found") == ""
	})
}
