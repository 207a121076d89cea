package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LabelSchedule is on each ClusterImageExport that an ExportSchedule creates. Its value is the schedule's name, which
// is shortened if it has over 63 characters. Removing the label takes the export out of the schedule's care.
const LabelSchedule = "imagevault.dev/schedule"

// ExportSchedule takes snapshots on a cron schedule, by creating a ClusterImageExport for each run. Runs never
// overlap, and one run makes up for all that were missed. Deleting the schedule deletes no snapshot.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=imagevault,shortName=ivschedule
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Schedule,type=string,JSONPath=`.spec.schedule`
// +kubebuilder:printcolumn:name="Time Zone",type=string,JSONPath=`.spec.timeZone`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Last Success",type=date,JSONPath=`.status.lastSuccessfulTime`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type ExportSchedule struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// When snapshots are taken, what goes into them, and how many are kept.
	Spec ExportScheduleSpec `json:"spec"`
	// The times and the result of the latest runs.
	// +kubebuilder:default={conditions:{{type:Ready,status:"False",reason:Pending,message:"Waiting for the imagevault manager.",lastTransitionTime:"1970-01-01T00:00:00Z"}}}
	// +optional
	Status ExportScheduleStatus `json:"status,omitzero"`
}

// ExportScheduleSpec says when snapshots are taken, and how many are kept.
// +kubebuilder:validation:XValidation:rule="!has(self.keepLast) || !has(self.template) || !has(self.template.ttlSecondsAfterFinished)",message="keepLast and template.ttlSecondsAfterFinished both delete old runs; set only one"
type ExportScheduleSpec struct {
	// When to take a snapshot, in the format of a CronJob: five cron fields such as "0 2 * * *", a name such as
	// "@daily", or an interval such as "@every 6h".
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	// +kubebuilder:validation:XValidation:rule="!self.contains('TZ=')",message="give the time zone in timeZone, not in schedule"
	Schedule string `json:"schedule"`
	// The time zone of spec.schedule, as a name from the tz database such as Europe/Berlin.
	// +kubebuilder:default=UTC
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	// +optional
	TimeZone string `json:"timeZone,omitempty"`
	// How many complete snapshots to keep. An older one is deleted from the store, with the image data that nothing
	// else needs, once this many newer ones are complete. Snapshots that lack an image are counted separately, so they
	// never replace a complete one. If absent, all snapshots are kept.
	// +kubebuilder:validation:Minimum=1
	// +optional
	KeepLast *int32 `json:"keepLast,omitempty"`
	// If true, no run starts. One that has started goes on. When it is set to false again, one run makes up for those
	// that were missed.
	// +optional
	Suspend bool `json:"suspend,omitempty"`
	// The spec of each run's ClusterImageExport. All of it can be changed here, and a change applies from the next run.
	// +kubebuilder:default={store:default}
	// +kubebuilder:validation:XValidation:rule="!has(self.ttlSecondsAfterFinished) || self.ttlSecondsAfterFinished >= 60",message="ttlSecondsAfterFinished must be at least 60, so that the schedule sees the result of a run"
	// +optional
	Template ClusterImageExportSpec `json:"template"`
}

// ExportScheduleStatus has the times and the result of the latest runs.
type ExportScheduleStatus struct {
	// The time for which the latest run was scheduled. Absent before the first run.
	// +optional
	LastScheduleTime *metav1.Time `json:"lastScheduleTime,omitempty"`
	// When a run last finished a complete snapshot, which is one that has every selected image.
	// +optional
	LastSuccessfulTime *metav1.Time `json:"lastSuccessfulTime,omitempty"`
	// The name of that snapshot, and of its ClusterImageExport.
	// +optional
	LastSnapshot string `json:"lastSnapshot,omitempty"`
	// Ready is true if runs start on time and the last one, if any has ended, took a complete snapshot. Otherwise its
	// message gives the cause.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ExportScheduleList is a list of ExportSchedules.
// +kubebuilder:object:root=true
type ExportScheduleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ExportSchedule `json:"items"`
}
