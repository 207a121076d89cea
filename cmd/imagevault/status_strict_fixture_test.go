package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
)

// strictInstallation has a policy that holds pods back. Tests play the workloads' controllers.
type strictInstallation struct {
	*installation
	policy   *v1alpha1.ImagePolicy
	webhooks *admissionv1.ValidatingWebhookConfiguration
}

func newStrictInstallation(t *testing.T) *strictInstallation {
	in := &strictInstallation{installation: newInstallation(t), policy: &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "default"}}}
	in.editPolicy(func(spec *v1alpha1.ImagePolicySpec) { spec.Mode = v1alpha1.ModeEnforce })
	in.webhooks = &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: kube.Name},
		// With no rules, the API server never calls it.
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name:                    "default.validate.imagevault.dev",
			ClientConfig:            admissionv1.WebhookClientConfig{URL: new("https://127.0.0.1/")},
			SideEffects:             new(admissionv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}
	in.addForTest(in.webhooks)
	in.addRecord(storedImage, exportedAs(oldDigest))
	in.setManagerReady(1, time.Now().Add(-time.Hour))
	return in
}

func (in *strictInstallation) editPolicy(change func(*v1alpha1.ImagePolicySpec)) {
	kubetest.Edit(in.t, in, in.policy, func(p *v1alpha1.ImagePolicy) { change(&p.Spec) })
}

func (in *strictInstallation) setManagerReady(replicas int32, since time.Time) {
	available := appsv1.DeploymentCondition{Type: appsv1.DeploymentAvailable, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(since)}
	if replicas == 0 {
		available.Status = corev1.ConditionFalse
	}
	kubetest.EditStatus(in.t, in, in.manager, func(d *appsv1.Deployment) {
		d.Status = appsv1.DeploymentStatus{Replicas: replicas, ReadyReplicas: replicas, Conditions: []appsv1.DeploymentCondition{available}}
	})
}

func (in *strictInstallation) addManagerFlag(flag string) {
	kubetest.Edit(in.t, in, in.manager, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Containers[0].Args = append(d.Spec.Template.Spec.Containers[0].Args, flag)
	})
}

func (in *strictInstallation) addWorkload(object client.Object) {
	in.Add(in.t, object)
	in.t.Cleanup(func() {
		err := in.Delete(context.Background(), object, client.PropagationPolicy(metav1.DeletePropagationBackground))
		assert.NoError(in.t, client.IgnoreNotFound(err))
	})
}

func (in *strictInstallation) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: in.shop, Name: name}
}

func templateOf(name, image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selectorOf(name).MatchLabels}, Spec: podOf("", image).Spec}
}

func selectorOf(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func controlledBy(kind string, owner client.Object) []metav1.OwnerReference {
	apiVersion := "apps/v1"
	if kind == "Job" || kind == "CronJob" {
		apiVersion = "batch/v1"
	}
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
}

func (in *strictInstallation) addStatefulSet(name, image string, replicas int32) *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{
		ObjectMeta: in.named(name),
		Spec:       appsv1.StatefulSetSpec{Replicas: &replicas, Selector: selectorOf(name), Template: templateOf(name, image)},
	}
	in.addWorkload(set)
	return set
}

func (in *strictInstallation) replicaSet(name, image string) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{ObjectMeta: in.named(name), Spec: appsv1.ReplicaSetSpec{Selector: selectorOf(name), Template: templateOf(name, image)}}
}

func (in *strictInstallation) addDeployment(name, image string, replicas int32) (*appsv1.Deployment, *appsv1.ReplicaSet) {
	deployment := &appsv1.Deployment{
		ObjectMeta: in.named(name),
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: selectorOf(name), Template: templateOf(name, image)},
	}
	in.addWorkload(deployment)
	set := in.replicaSet(name, image)
	set.Name += "-5d8f"
	set.OwnerReferences = controlledBy("Deployment", deployment)
	set.Spec.Replicas = &replicas
	set.Spec.Template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "5d8f"
	in.addWorkload(set)
	return deployment, set
}

func (in *strictInstallation) addDaemonSet(name string, surge int32, status appsv1.DaemonSetStatus) {
	set := &appsv1.DaemonSet{ObjectMeta: in.named(name), Spec: appsv1.DaemonSetSpec{Selector: selectorOf(name), Template: templateOf(name, newImage)}}
	set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromInt32(surge)), MaxUnavailable: new(intstr.FromInt32(1 - surge))}
	in.addWorkload(set)
	kubetest.EditStatus(in.t, in, set, func(set *appsv1.DaemonSet) { set.Status = status })
}

func (in *strictInstallation) addJob(name string, change func(*batchv1.Job)) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: in.named(name), Spec: batchv1.JobSpec{Template: templateOf(name, newImage)}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	change(job)
	in.addWorkload(job)
	return job
}

func ofNightlyCronJob(job *batchv1.Job) {
	job.OwnerReferences = controlledBy("CronJob", &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "nightly", UID: "1"}})
}

func (in *strictInstallation) addPodOf(kind string, owner client.Object, name, image string, gates ...corev1.PodSchedulingGate) *corev1.Pod {
	pod := podOf(in.shop, image)
	pod.Name = name
	pod.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "5d8f"}
	pod.OwnerReferences = controlledBy(kind, owner)
	pod.Spec.SchedulingGates = gates
	in.Add(in.t, pod)
	return pod
}

func (in *strictInstallation) start(pod *corev1.Pod) {
	kubetest.EditStatus(in.t, in, pod, func(pod *corev1.Pod) {
		pod.Status.Phase = corev1.PodRunning
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a", Image: pod.Spec.Containers[0].Image, ContainerID: "containerd://1"}}
	})
}

func (in *strictInstallation) failCreate(controller client.Object, message string, at time.Time) {
	in.Add(in.t, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: in.shop, GenerateName: "event-"},
		InvolvedObject: corev1.ObjectReference{Namespace: in.shop, Name: controller.GetName(), UID: controller.GetUID()},
		Reason:         "FailedCreate", Message: message, LastTimestamp: metav1.NewTime(at),
	})
}

func (in *strictInstallation) addAwaited(image, namespace string, at time.Time) {
	record := in.addRecord(image, func(status *v1alpha1.ClusterImageStatus) { status.AwaitedAt = new(metav1.NewTime(at)) })
	kubetest.Edit(in.t, in, record, func(record *v1alpha1.ClusterImage) {
		record.Labels = map[string]string{v1alpha1.LabelFirstSeenIn: namespace}
	})
}
