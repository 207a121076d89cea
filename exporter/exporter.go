// Package exporter is the store side of the manager. It runs a loop for each ImageStore, which starts the
// Jobs that the Tasks plan, and hands their outcomes back to them.
package exporter

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/internal/credentials"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/task/all"
	"github.com/imagevault/imagevault/internal/task/schedule"
	"github.com/imagevault/imagevault/internal/workload"
)

// Options describe the installation that Jobs run in.
type Options struct {
	// Namespace is where Jobs run, and where Secrets and claims without a namespace are.
	Namespace string
	// Holder names this cluster in the store.
	Holder string
	// TrustedCA is PEM that Jobs trust beside the system's roots.
	TrustedCA string
	// Image is the image of the Jobs, with how to pull it.
	Image            string
	ImagePullPolicy  corev1.PullPolicy
	ImagePullSecrets []string
	// CustomWorkloads names the CRDs whose objects count for snapshots, as in "rollouts.argoproj.io".
	CustomWorkloads []string
	// AdditionalImages are in every snapshot of the whole cluster.
	AdditionalImages []string
	// Serve, unless it is empty, has `serve` run for the stores. It is JSON with the chart's serve.replicas,
	// serve.resources and serve.htpasswdSecret.
	Serve string
	// Metrics may be nil. It is no setting, so it stays out of fingerprints.
	Metrics prometheus.Registerer `json:"-"`
}

// Setup adds the reconcilers to the manager.
func Setup(ctx context.Context, mgr ctrl.Manager, options Options) error {
	return setup(ctx, mgr, options, clock.RealClock{})
}

func setup(ctx context.Context, mgr ctrl.Manager, options Options, clock clock.Clock) error {
	core, err := corev1client.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	custom, err := workload.ParseCustom(options.CustomWorkloads)
	if err != nil {
		return err
	}
	cluster := &task.Cluster{
		Installation: jobs.Installation{
			Namespace: options.Namespace, Holder: options.Holder, TrustedCA: options.TrustedCA,
			Image: options.Image, ImagePullPolicy: options.ImagePullPolicy, ImagePullSecrets: options.ImagePullSecrets,
		},
		Client:      mgr.GetClient(),
		Live:        paging.NewStreamer(mgr),
		Events:      mgr.GetEventRecorder(kube.Name),
		Clock:       clock,
		Credentials: credentials.NewReader(mgr.GetAPIReader(), options.Namespace, clock),
		Metrics:     options.Metrics,

		CustomWorkloads:  custom,
		AdditionalImages: options.AdditionalImages,
	}
	if err := errors.Join(task.AddIndexes(ctx, mgr.GetFieldIndexer()), setupGauges(mgr, cluster), setupSecretCopier(ctx, mgr, cluster)); err != nil {
		return err
	}
	loop := &loop{
		cluster: cluster,
		jobs:    &jobs.Client{Installation: cluster.Installation, API: cluster.Client, Live: cluster.Live, Pods: core.Pods(options.Namespace)},
		tasks:   all.Tasks(),
		effects: map[string]task.Effect{},
	}
	if err := setupServers(mgr, loop.jobs, options.Serve); err != nil {
		return err
	}
	if err := schedule.Install(mgr, cluster); err != nil {
		return err
	}
	builder := newLoopBuilder(mgr)
	for _, each := range loop.tasks {
		for _, kind := range each.Kinds() {
			loop.effects[kind.Name] = kind.Effect
		}
		if installer, ok := each.(task.Installer); ok {
			if err := installer.Install(ctx, mgr, cluster, builder); err != nil {
				return err
			}
		}
	}
	return builder.Complete(loop)
}
