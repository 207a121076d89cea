package main

import (
	"context"
	"encoding/json"
	"path/filepath"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
)

const rescueAddress = "127.0.0.1:30777"

// installation is imagevault's objects on a real API server, with no manager running.
type installation struct {
	*kubetest.Server
	t *testing.T
	// shop is a namespace that the policy selects.
	shop, kubeconfig string
	store            *v1alpha1.ImageStore
	manager          *appsv1.Deployment
}

func newInstallation(t *testing.T) *installation {
	in := &installation{Server: kubetest.Start(t), t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	selected := map[string]string{"backup": "yes"}
	in.shop = in.Namespace(t, selected)
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"test": {Server: in.Config.Host, CertificateAuthorityData: in.Config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"admin": {ClientCertificateData: in.Config.CertData, ClientKeyData: in.Config.KeyData}},
		Contexts:  map[string]*clientcmdapi.Context{"production": {Cluster: "test", AuthInfo: "admin"}},
	}, in.kubeconfig))
	in.store = &v1alpha1.ImageStore{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       v1alpha1.ImageStoreSpec{Volume: &v1alpha1.VolumeStore{ClaimName: "disk"}},
	}
	in.manager = &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: in.Namespace(t, nil), Name: kube.Name},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: selected}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: selected},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{
				Name: "manager", Image: "imagevault", Args: []string{"manager", "--rescue-address=" + rescueAddress, "--max-pending-images=1"},
			}}},
		}},
	}
	in.addForTest(in.manager)
	in.Add(t, in.store, &v1alpha1.ImagePolicy{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       v1alpha1.ImagePolicySpec{NamespaceSelector: metav1.LabelSelector{MatchLabels: selected}},
	})
	in.setStore("first", metav1.ConditionTrue, "It works.")
	return in
}

func (in *installation) addForTest(object client.Object) {
	in.Add(in.t, object)
	in.t.Cleanup(func() { assert.NoError(in.t, in.Delete(context.Background(), object)) })
}

func (in *installation) setStore(id string, ready metav1.ConditionStatus, message string) {
	kubetest.EditStatus(in.t, in, in.store, func(store *v1alpha1.ImageStore) {
		store.Status.ID = id
		kube.SetReady(&store.Status.Conditions, 1, ready, "Played", message, time.Now())
	})
}

func podOf(namespace string, images ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "pod-"}}
	for i, image := range images {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: string(rune('a' + i)), Image: image})
	}
	return pod
}

func (in *installation) addReported(image, imageID string) {
	pod := podOf(in.shop, image)
	in.Add(in.t, pod)
	kubetest.EditStatus(in.t, in, pod, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a", ContainerID: "containerd://1", Image: image, ImageID: imageID}}
	})
}

func (in *installation) addRecord(image string, change func(*v1alpha1.ClusterImageStatus)) *v1alpha1.ClusterImage {
	ref, err := imageref.Parse(image)
	require.NoError(in.t, err)
	record := &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: kube.ImageName("default", ref)},
		Spec:       v1alpha1.ClusterImageSpec{Image: ref.String()},
	}
	in.Add(in.t, record)
	kubetest.EditStatus(in.t, in, record, func(record *v1alpha1.ClusterImage) { change(&record.Status) })
	return record
}

func exportedAs(d digest.Digest) func(*v1alpha1.ClusterImageStatus) {
	return func(status *v1alpha1.ClusterImageStatus) {
		status.Phase, status.Digest, status.Size, status.StoreID = v1alpha1.PhaseExported, d.String(), 1024, "first"
	}
}

func (in *installation) status(args ...string) (string, error) {
	stdout, _, err := execute(in.t, "", append([]string{"status", "--kubeconfig", in.kubeconfig, "--context", "production"}, args...)...)
	return stdout, err
}

// report also checks that the exit status agrees with it.
func (in *installation) report(args ...string) (report statusReport) {
	in.t.Helper()
	stdout, err := in.status(append(args, "-o", "json")...)
	require.NoError(in.t, json.Unmarshal([]byte(stdout), &report), "%v", err)
	assert.NotContains(in.t, stdout, "null")
	if report.Complete {
		require.NoError(in.t, err)
	} else {
		require.Equal(in.t, 2, exitStatus(err), "%v", err)
	}
	return report
}

// reasons are by image.
func (r statusReport) reasons() map[string]string {
	reasons := map[string]string{}
	for _, gap := range r.Gaps {
		reasons[gap.Image] = gap.Reason
	}
	return reasons
}
