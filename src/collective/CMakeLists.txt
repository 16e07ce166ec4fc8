runnel_layer(collective PUBLIC runnel_exec PRIVATE runnel_compute)
