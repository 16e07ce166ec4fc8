find_package(Eigen3 REQUIRED NO_MODULE)
runnel_layer(tensor PUBLIC runnel_base PRIVATE Eigen3::Eigen)
