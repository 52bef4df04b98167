"""The methods of `Experiment`, in one base class per job."""
