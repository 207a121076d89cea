package webhook

import (
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/ticket"
)

func TestDenialSaysThatAnExportStartsOnlyIfOneDoes(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce})
	f.awaitDenied(f.pod("registry.test/dry:1"), "a dry run starts no export")
	// The first denial can be decided after its own record was made.
	require.Regexp(t, "its export starts now|Waiting for an export Job", f.Create(t.Context(), f.pod("registry.test/real:1")))

	require.NoError(t, f.Delete(t.Context(), f.store))
	f.awaitDenied(f.pod("registry.test/dry:1"), "ImageStore default does not exist")
	require.ErrorContains(t, f.Create(t.Context(), f.pod("registry.test/homeless:1")), "ImageStore default does not exist")
}

func TestRestoredStatusAdmitsNoPod(t *testing.T) {
	const image = "registry.test/app:1"
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce})
	require.Error(t, f.Create(t.Context(), f.pod(image)))
	f.export(image)
	f.awaitAdmitted(f.pod(image))
	kubetest.EditStatus(t, f, f.record(image), func(record *v1alpha1.ClusterImage) {
		record.Status.ExportedAt = &metav1.Time{Time: time.Now().Add(-time.Hour)}
	})
	f.awaitDenied(f.pod(image), "restored from a backup")
}

func TestRescuesOfAnEarlierInstallAreKnownWithRescueOff(t *testing.T) {
	const image = "registry.test/app:1"
	f := newFixture(t)
	f.stop()
	f.options.RescueAddress = ""
	f.start()
	f.addPolicy("default", v1alpha1.ImagePolicySpec{})
	f.Add(t, f.pod(image))
	f.export(image)
	signed := func(repository string) string {
		return rescueAddress + "/" + ticket.Key("key").Sign(ticket.Ticket{Repository: repository, Digest: digest.Digest(someDigest), Expires: time.Now()})
	}
	canary := f.pod(signed(ticket.Canary))
	canary.Namespace = f.own
	f.recorded()
	f.Add(t, canary, f.pod(signed("registry.test/app")+":1@"+someDigest))
	require.Equal(t, []string{image}, f.recorded())

	coverage, err := ReadCoverage(t.Context(), f, f.namespace)
	require.NoError(t, err)
	require.Equal(t, 2, coverage.Total.BackedUp)
}

func TestPodSaysWhenAnotherPolicyKeepsItsGateOn(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWait})
	pod, named := f.pod("registry.test/app:1"), metav1.ObjectMeta{Name: f.namespace}
	rule := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}}}},
		Validations: []admissionv1.Validation{{Expression: "object.metadata.name != '" + pod.Name + "'", Message: "this pod is frozen"}},
	}}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: rule.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	f.Add(t, rule, binding, pod)
	kubetest.Eventually(t, "updates are refused", func() bool {
		err := f.Update(t.Context(), pod.DeepCopy(), client.DryRunAll)
		return err != nil && strings.Contains(err.Error(), "frozen")
	})
	f.export("registry.test/app:1")
	f.awaitEvent(pod.Name, "GateNotLifted", "this pod is frozen")

	assert.NoError(t, f.Delete(t.Context(), binding))
	f.awaitReleased(&corev1.Pod{ObjectMeta: pod.ObjectMeta})
}
