// Package elastic trains on processes that come and go. Any rank may die, rank 0 included, and a process that starts
// later joins with the current state.
//
// Each process calls [Run], which calls the training function once for each group of members. The function is the
// usual loop, with its update inside [Group.Commit]. A failure then costs at most the step that was under way.
//
// Members agree on each group through a [Store], such as a shared folder. They need no rank, size or address from
// their launcher, only the store and the job's secret. Steps never touch the store.
package elastic
